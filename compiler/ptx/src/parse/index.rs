//! The top level of a module. Bodies and debug sections are skipped by matching braces, without making tokens.

use super::token::{comment_length, string_end};
use super::{ParseError, ParseErrorKind, Parser, Result, Token};
use crate::module::BodyText;
use crate::{Alias, Function, Linkage, Module, Prototype, Target, Tuning, Version};

/// Later minor versions are accepted: they add instructions, and an unknown one fails only its own kernel.
const NEWEST_MAJOR_VERSION: u32 = 9;
/// The generations that such versions know.
const ARCHITECTURES: std::ops::Range<u32> = 10..130;

pub(crate) fn module(text: &str) -> Result<Module> {
    let mut parser = Parser::new(text, 1);
    let mut module = Module { version: parser.version()?, target: parser.target()?, ..Module::default() };
    while parser.token != Token::End {
        parser.top_level(&mut module)?;
    }
    Ok(module)
}

impl Parser<'_> {
    fn version(&mut self) -> Result<Version> {
        if !self.eat_word("version") {
            return Err(ParseError { kind: ParseErrorKind::NotPtx, ..self.unexpected("PTX's `.version`") });
        }
        let parts = self.text().split_once('.');
        let version = parts.and_then(|(a, b)| Some(Version { major: a.parse().ok()?, minor: b.parse().ok()? }));
        let version = version.ok_or_else(|| self.unexpected("a version such as 8.0"))?;
        if version.major > NEWEST_MAJOR_VERSION {
            let message = format!("PTX {} is newer than {NEWEST_MAJOR_VERSION}.x, the newest supported", self.text());
            return Err(ParseError { kind: ParseErrorKind::Version, ..self.error(message) });
        }
        self.advance();
        Ok(version)
    }

    fn target(&mut self) -> Result<Target> {
        let line = self.line();
        if !self.eat_word("target") {
            return Err(self.unexpected("`.target`"));
        }
        let architecture = self.separated(Self::name)?.into_iter().find_map(|name| {
            let number = name.strip_prefix("sm_").or(name.strip_prefix("compute_"))?;
            number.strip_suffix(['a', 'f']).unwrap_or(number).parse().ok()
        });
        let architecture = architecture.filter(|architecture| ARCHITECTURES.contains(architecture));
        let message = "`.target` names no known architecture";
        Ok(Target { architecture: architecture.ok_or_else(|| ParseError { line, ..self.error(message) })? })
    }

    fn top_level(&mut self, module: &mut Module) -> Result<()> {
        if self.word() == Some("target") {
            module.target = self.target()?;
        } else if self.eat_word("address_size") {
            let line = self.line();
            if self.count()? != 64 {
                return Err(ParseError { line, ..self.error("only `.address_size 64` is supported") });
            }
        } else if self.eat_word("file") {
            let (index, name) = self.file()?;
            module.files.insert(index, name);
        } else if self.eat_word("section") {
            self.advance();
            self.skip_block()?;
        } else if self.eat_word("pragma") {
            self.pragma()?;
        } else if self.eat_word("loc") {
            self.location()?;
        } else if self.eat_word("alias") {
            let (line, name) = (self.line(), self.name()?.to_owned());
            self.expect(Token::Comma, "`,`")?;
            module.aliases.push(Alias { name, target: self.name()?.to_owned(), line });
            self.semicolon()?;
        } else if !self.eat(Token::Semicolon) {
            let linkage = self.linkage();
            match self.word() {
                Some("entry" | "func") => module.functions.push(self.function(linkage)?),
                _ => module.variables.extend(self.variables(linkage)?),
            }
        }
        Ok(())
    }

    /// `.file 1 "name", timestamp, size` from the number. Older Clang gives a folder and then a name.
    pub(super) fn file(&mut self) -> Result<(u32, String)> {
        let index = self.count()?;
        let mut name = self.expect(Token::String, "a file name")?;
        if self.token == Token::String {
            name = self.advance();
        }
        while self.eat(Token::Comma) {
            self.integer()?;
        }
        Ok((index, name[1..name.len() - 1].replace("\\\\", "\\")))
    }

    fn function(&mut self, linkage: Linkage) -> Result<Function> {
        let line = self.line();
        let is_entry = self.advance() == ".entry";
        if self.eat_word("attribute") {
            self.attributes()?;
        }
        let returns = if is_entry { Vec::new() } else { self.parameters()? };
        let name = self.name()?.to_owned();
        let prototype = Prototype { returns, params: self.parameters()? };
        let tuning = self.tuning()?;
        let body = if self.token == Token::OpenBrace { Some(self.skip_block()?) } else { None };
        Ok(Function { name, is_entry, linkage, prototype, tuning, line, body })
    }

    pub(super) fn tuning(&mut self) -> Result<Tuning> {
        let mut tuning = Tuning::default();
        loop {
            if self.eat_word("maxntid") {
                tuning.max_threads = Some(self.shape()?);
            } else if self.eat_word("reqntid") {
                tuning.required_threads = Some(self.shape()?);
            } else if self.eat_word("maxnreg") {
                tuning.max_registers = Some(self.count()?);
            } else if self.eat_word("reqnctapercluster") {
                tuning.needs_cluster |= self.shape()? != [1; 3];
            } else if self.eat_word("explicitcluster") || self.eat_word("blocksareclusters") {
                tuning.needs_cluster = true;
            } else if self.eat_word("pragma") {
                self.pragma()?;
            } else if ["minnctapersm", "maxnctapersm", "maxclusterrank", "abi_preserve", "abi_preserve_control"]
                .iter()
                .any(|hint| self.eat_word(hint))
            {
                self.count()?;
            } else if !self.eat_word("noreturn") {
                return Ok(tuning);
            }
        }
    }

    fn shape(&mut self) -> Result<[u32; 3]> {
        match self.separated(Self::count)?[..] {
            [x] => Ok([x, 1, 1]),
            [x, y] => Ok([x, y, 1]),
            [x, y, z] => Ok([x, y, z]),
            _ => Err(self.error("a shape has at most three dimensions")),
        }
    }

    /// Skips from a `{` past its `}`, and returns what lay between them.
    fn skip_block(&mut self) -> Result<BodyText> {
        if self.token != Token::OpenBrace {
            return Err(self.unexpected("`{`"));
        }
        let (line, start) = (self.line(), self.lexer.span().end);
        let length = block_length(self.lexer.remainder().as_bytes());
        let length = length.ok_or_else(|| self.error("this `{` is never closed"))?;
        self.lexer.bump(length + 1);
        self.advance();
        Ok(BodyText { range: start..start + length, line })
    }
}

/// The offset of the `}` that closes a block whose `{` came just before `text`.
fn block_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        let next = at + memchr::memchr3(b'{', b'}', b'/', &text[at..])?;
        while let Some(quote) = text.get(at..next).and_then(|before| memchr::memchr(b'"', before)) {
            at = string_end(text, at + quote + 1)?;
        }
        if at > next {
            continue;
        }
        at = next + 1;
        match text[next..] {
            [b'{', ..] => depth += 1,
            [b'}', ..] if depth == 0 => return Some(next),
            [b'}', ..] => depth -= 1,
            [b'/', b'/' | b'*', ..] => at = next + comment_length(&text[next..])?,
            _ => {}
        }
    }
}
