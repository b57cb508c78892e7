//! The top level of a module. Bodies and debug sections are skipped by matching braces, without making tokens.

use super::declaration::DeclarationSite;
use super::error::{ParseError, ParseErrorKind, Result};
use super::parser::Parser;
use super::token::{Token, comment_length, string_end};
use crate::declarations::{Alias, BodyText, Function, Linkage, ModuleIndex, Prototype, TargetOptions};
use crate::isa::{Isa, Target, Version};

/// Later minor versions are accepted: they add instructions, and an unknown one fails only its own kernel.
const NEWEST_MAJOR_VERSION: u32 = 9;
/// The numbers that `sm_N` may have in such versions.
const ARCHITECTURES: std::ops::Range<u32> = 10..130;
const FIRST_WITH_DOUBLES: u32 = 13;

pub(crate) fn index(text: &str) -> Result<ModuleIndex> {
    let mut parser = Parser::new(text, 1, Isa::default());
    let mut module = ModuleIndex { version: parser.version()?, ..ModuleIndex::default() };
    parser.target(&mut module.options)?;
    while parser.word() == Some("target") {
        parser.target(&mut module.options)?;
    }
    module.target = parser.isa.target;
    if parser.word() == Some("address_size") {
        parser.address_size()?;
    }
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
        let version = Version::parse(self.text()).ok_or_else(|| self.unexpected("a version such as 8.0"))?;
        if version.major > NEWEST_MAJOR_VERSION {
            let message = format!("PTX {} is newer than {NEWEST_MAJOR_VERSION}.x, the newest supported", self.text());
            return Err(ParseError { kind: ParseErrorKind::Version, ..self.error(message) });
        }
        self.isa.version = version;
        self.refuse_if(!version.exists(), format_args!("there is no PTX {version}"))?;
        self.advance();
        Ok(version)
    }

    /// An architecture, and then options such as `debug`.
    fn target(&mut self, options: &mut TargetOptions) -> Result<()> {
        let line = self.line();
        if !self.eat_word("target") {
            return Err(self.unexpected("`.target`"));
        }
        self.separated(|parser| parser.target_word(options))?;
        if ARCHITECTURES.contains(&self.isa.target.architecture) {
            Ok(())
        } else {
            Err(ParseError::invalid(line, "`.target` names no known architecture"))
        }
    }

    fn target_word(&mut self, options: &mut TargetOptions) -> Result<()> {
        let name = self.text();
        if let Some(target) = name.strip_prefix("sm_").or(name.strip_prefix("compute_")).and_then(Target::parse) {
            self.refuse_if(target.first_version().is_none(), "`.target` names no known architecture")?;
            let first = target.first_version().unwrap_or_default();
            self.require(&first.to_string(), format_args!("`.target {name}`"))?;
            self.isa.target = target;
        } else {
            let architecture = self.isa.target.architecture;
            self.refuse_if(architecture == 0, "`.target` names no known architecture")?;
            match name {
                "debug" => options.debug_line = Some(self.line()),
                "texmode_independent" => options.has_separate_samplers = true,
                "texmode_unified" => {}
                "map_f64_to_f32" if architecture < FIRST_WITH_DOUBLES => {}
                _ => self.refuse_if(true, format_args!("`{name}` is no option of this `.target`"))?,
            }
        }
        self.name().map(drop)
    }

    fn address_size(&mut self) -> Result<()> {
        self.require("2.3", "`.address_size`")?;
        let line = self.line();
        self.advance();
        if self.u32_literal()? == 64 {
            Ok(())
        } else {
            Err(ParseError::invalid(line, "only `.address_size 64` is supported"))
        }
    }

    fn top_level(&mut self, module: &mut ModuleIndex) -> Result<()> {
        if let Some(word @ ("target" | "address_size")) = self.word() {
            self.refuse_if(true, format_args!("`.{word}` belongs at the start of the module"))?;
            if word == "target" { self.target(&mut module.options) } else { self.address_size() }?;
            module.target = self.isa.target;
        } else if self.eat_word("file") {
            let line = self.line();
            let (index, name) = self.file()?;
            if module.files.insert(index, name).is_some() && self.isa.is_known() {
                return Err(ParseError::invalid(line, format!("file {index} is declared twice")));
            }
        } else if self.eat_word("section") {
            self.advance();
            module.sections.push(self.skip_braces()?);
        } else if self.eat_word("pragma") {
            self.pragma()?;
        } else if self.eat_word("loc") {
            self.refuse_if(true, "`.loc` must stand inside a function")?;
            self.loc()?;
        } else if self.eat_word("alias") {
            self.require("6.3/30", "`.alias`")?;
            module.aliases.push(self.alias()?);
        } else if self.token == Token::Semicolon {
            self.stray_semicolon()?;
        } else {
            let linkage = self.linkage();
            match linkage {
                Linkage::Weak => self.require("3.1", "`.weak`")?,
                Linkage::Common => self.require("5.0/20", "`.common`")?,
                _ => {}
            }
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

    pub(super) fn function(&mut self, linkage: Linkage) -> Result<Function> {
        let line = self.line();
        let is_entry = self.advance() == ".entry";
        if self.eat_word("attribute") {
            self.attributes()?;
        }
        self.refuse_if(linkage == Linkage::Common, "a function cannot be `.common`")?;
        let site = if is_entry { DeclarationSite::KernelParameter } else { DeclarationSite::FunctionParameter };
        let returns = if is_entry { Vec::new() } else { self.parameters(site)? };
        let name = self.new_name()?.to_owned();
        let prototype = Prototype { returns, params: self.parameters(site)? };
        let tuning = if is_entry { self.kernel_directives()? } else { self.function_directives()? };
        let body = if self.token == Token::OpenBrace { Some(self.skip_braces()?) } else { None };
        // A device function's declaration may go without its `;`.
        if body.is_none() && !self.eat(Token::Semicolon) {
            self.refuse_if(is_entry, format_args!("the kernel `{name}` needs a body or a `;`"))?;
        }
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
