//! The top level of a module. Bodies and debug sections are skipped by matching braces, without making tokens.

use super::error::{ParseError, ParseErrorKind, Result};
use super::parser::Parser;
use super::token::{Token, comment_length, string_end};
use crate::declarations::{Alias, BodyText, Function, Linkage, ModuleIndex, Prototype, Target, Version};

/// Later minor versions are accepted: they add instructions, and an unknown one fails only its own kernel.
const NEWEST_MAJOR_VERSION: u32 = 9;
/// The numbers that `sm_N` may have in such versions.
const ARCHITECTURES: std::ops::Range<u32> = 10..130;

pub(crate) fn index(text: &str) -> Result<ModuleIndex> {
    let mut parser = Parser::new(text, 1);
    let mut module = ModuleIndex { version: parser.version()?, target: parser.target()?, ..ModuleIndex::default() };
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
        let version = parse_version(self.text()).ok_or_else(|| self.unexpected("a version such as 8.0"))?;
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
        // The other names in the list are options, such as `debug`.
        match self.separated(Self::name)?.into_iter().find_map(parse_architecture) {
            Some(architecture) if ARCHITECTURES.contains(&architecture) => Ok(Target { architecture }),
            _ => Err(ParseError { line, ..self.error("`.target` names no known architecture") }),
        }
    }

    fn top_level(&mut self, module: &mut ModuleIndex) -> Result<()> {
        if self.word() == Some("target") {
            module.target = self.target()?;
        } else if self.eat_word("address_size") {
            let line = self.line();
            if self.u32_literal()? != 64 {
                return Err(ParseError { line, ..self.error("only `.address_size 64` is supported") });
            }
        } else if self.eat_word("file") {
            let (index, name) = self.file()?;
            module.files.insert(index, name);
        } else if self.eat_word("section") {
            self.advance();
            self.skip_braces()?;
        } else if self.eat_word("pragma") {
            self.pragma()?;
        } else if self.eat_word("loc") {
            self.loc()?;
        } else if self.eat_word("alias") {
            module.aliases.push(self.alias()?);
        } else if !self.eat(Token::Semicolon) {
            let linkage = self.linkage();
            match self.word() {
                Some("entry" | "func") => module.functions.push(self.function(linkage)?),
                _ => module.variables.extend(self.variables(linkage)?),
            }
        }
        Ok(())
    }

    /// `.alias name, target;` from the first name.
    fn alias(&mut self) -> Result<Alias> {
        let line = self.line();
        let name = self.name()?.to_owned();
        self.expect(Token::Comma, "`,`")?;
        let target = self.name()?.to_owned();
        self.semicolon()?;
        Ok(Alias { name, target, line })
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
        let body = if self.token == Token::OpenBrace { Some(self.skip_braces()?) } else { None };
        Ok(Function { name, is_entry, linkage, prototype, tuning, line, body })
    }

    /// Skips from a `{` past its `}`, and returns what lay between them.
    fn skip_braces(&mut self) -> Result<BodyText> {
        if self.token != Token::OpenBrace {
            return Err(self.unexpected("`{`"));
        }
        let line = self.line();
        let start = self.lexer.span().end;
        let length = closing_brace(self.lexer.remainder().as_bytes());
        let length = length.ok_or_else(|| self.error("this `{` is never closed"))?;
        self.lexer.bump(length + 1);
        self.advance();
        Ok(BodyText { range: start..start + length, line })
    }
}

/// `8.0`
fn parse_version(text: &str) -> Option<Version> {
    let (major, minor) = text.split_once('.')?;
    Some(Version { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

/// The number in `sm_86`, `compute_90a` or `sm_100f`.
fn parse_architecture(name: &str) -> Option<u32> {
    let number = name.strip_prefix("sm_").or(name.strip_prefix("compute_"))?;
    number.strip_suffix(['a', 'f']).unwrap_or(number).parse().ok()
}

/// The offset of the `}` that closes a `{` that came just before `text`. Most of a module's bytes pass through here, so
/// it searches with `memchr` for the few that matter.
fn closing_brace(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0usize;
    loop {
        let next = at + memchr::memchr3(b'{', b'}', b'/', &text[at..])?;
        // Skip the strings that start before it. If it lies in one of them, it does not count.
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
