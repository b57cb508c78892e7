//! The directives that may stand both at the top level of a module and in a function body.

use super::error::Result;
use super::parser::Parser;
use super::token::Token;
use crate::ast::SourceLocation;
use crate::declarations::Tuning;

/// The tuning directives that take a number and have no effect here.
const IGNORED_HINTS: [&str; 5] =
    ["minnctapersm", "maxnctapersm", "maxclusterrank", "abi_preserve", "abi_preserve_control"];

/// A `.loc`.
pub(super) struct LocDirective {
    pub position: SourcePosition,
    /// The call that this position was inlined at, if any.
    pub inlined_at: Option<SourcePosition>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SourcePosition {
    file: u32,
    line: u32,
    column: u32,
}

impl SourcePosition {
    /// `None` for line 0, which marks code that belongs to no line.
    pub fn location(self) -> Option<SourceLocation> {
        (self.line != 0).then_some(SourceLocation { file: self.file, line: self.line })
    }
}

impl Parser<'_> {
    /// `.loc file line column, function_name label+4, inlined_at file line column` from the first number.
    pub(super) fn loc(&mut self) -> Result<LocDirective> {
        let mut loc = LocDirective { position: self.source_position()?, inlined_at: None };
        while self.eat(Token::Comma) {
            if self.name()? == "inlined_at" {
                loc.inlined_at = Some(self.source_position()?);
            } else {
                // The label of the function's name.
                self.advance();
                self.displacement()?;
            }
        }
        Ok(loc)
    }

    fn source_position(&mut self) -> Result<SourcePosition> {
        Ok(SourcePosition { file: self.u32_literal()?, line: self.u32_literal()?, column: self.u32_literal()? })
    }

    /// `.file 1 "name", timestamp, size` from the number. Older Clang gives a folder and then a name.
    pub(super) fn file(&mut self) -> Result<(u32, String)> {
        let index = self.u32_literal()?;
        let mut name = self.expect(Token::String, "a file name")?;
        if self.token == Token::String {
            name = self.advance();
        }
        while self.eat(Token::Comma) {
            self.integer()?;
        }
        let unquoted = &name[1..name.len() - 1];
        Ok((index, unquoted.replace("\\\\", "\\")))
    }

    /// `.pragma "text", ...;` from the first string. Pragmas are hints to NVIDIA's optimiser.
    pub(super) fn pragma(&mut self) -> Result<()> {
        self.separated(|parser| parser.expect(Token::String, "a string"))?;
        self.semicolon()
    }

    /// The directives after a function's parameters.
    pub(super) fn tuning(&mut self) -> Result<Tuning> {
        let mut tuning = Tuning::default();
        loop {
            if self.eat_word("maxntid") {
                tuning.max_threads = Some(self.dimensions()?);
            } else if self.eat_word("reqntid") {
                tuning.required_threads = Some(self.dimensions()?);
            } else if self.eat_word("maxnreg") {
                tuning.max_registers = Some(self.u32_literal()?);
            } else if self.eat_word("reqnctapercluster") {
                tuning.needs_cluster |= self.dimensions()? != [1; 3];
            } else if self.eat_word("explicitcluster") || self.eat_word("blocksareclusters") {
                tuning.needs_cluster = true;
            } else if self.eat_word("pragma") {
                self.pragma()?;
            } else if IGNORED_HINTS.iter().any(|hint| self.eat_word(hint)) {
                self.u32_literal()?;
            } else if !self.eat_word("noreturn") {
                return Ok(tuning);
            }
        }
    }

    /// `x`, `x, y` or `x, y, z`.
    fn dimensions(&mut self) -> Result<[u32; 3]> {
        match self.separated(Self::u32_literal)?[..] {
            [x] => Ok([x, 1, 1]),
            [x, y] => Ok([x, y, 1]),
            [x, y, z] => Ok([x, y, z]),
            _ => Err(self.error("a shape has at most three dimensions")),
        }
    }
}
