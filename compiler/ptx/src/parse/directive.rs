//! The directives that may stand both at the top level of a module and in a function body.

use super::error::Result;
use super::parser::Parser;
use super::token::Token;
use crate::ast::SourceLocation;
use crate::declarations::Tuning;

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
            self.require("7.2", "a `.loc` for inlined code")?;
            let attribute = self.name()?;
            if attribute == "inlined_at" {
                loc.inlined_at = Some(self.source_position()?);
            } else {
                self.refuse_if(attribute != "function_name", format_args!("`.loc` has no `{attribute}`"))?;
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
        for _ in ["timestamp", "size"] {
            if self.eat(Token::Comma) {
                self.require("3.2", "a file's timestamp and size")?;
                self.integer()?;
            }
        }
        let unquoted = &name[1..name.len() - 1];
        Ok((index, unquoted.replace("\\\\", "\\")))
    }

    /// `.pragma "text", ...;` from the first string. Pragmas are hints to NVIDIA's optimiser.
    pub(super) fn pragma(&mut self) -> Result<()> {
        self.separated(|parser| {
            let name = parser.text().trim_matches('"').split(' ').next().unwrap_or_default();
            let requirement = match name {
                "used_bytes_mask" => "8.3",
                "enable_smem_spilling" => "8.7",
                "frequency" => "9.0",
                _ => "",
            };
            parser.require(requirement, format_args!("the pragma `{name}`"))?;
            parser.expect(Token::String, "a string")
        })?;
        self.semicolon()
    }

    /// The directives after a device function's parameters.
    pub(super) fn function_directives(&mut self) -> Result<Tuning> {
        let mut tuning = Tuning::default();
        loop {
            if self.eat_word("noreturn") {
                self.require("6.4/30", "`.noreturn`")?;
                tuning.never_returns = true;
            } else if self.eat_word("abi_preserve") || self.eat_word("abi_preserve_control") {
                self.require("9.0/80", "`.abi_preserve`")?;
                self.u32_literal()?;
            } else if self.isa.is_known() || !self.kernel_directive(&mut tuning)? {
                return Ok(tuning);
            }
        }
    }

    /// The directives after a kernel's parameters.
    pub(super) fn kernel_directives(&mut self) -> Result<Tuning> {
        let mut tuning = Tuning::default();
        let mut seen = Vec::new();
        while let Some(word) = self.word()
            && self.kernel_directive(&mut tuning)?
        {
            seen.push(word);
        }
        for [a, b] in [["maxntid", "reqntid"], ["reqnctapercluster", "maxclusterrank"]] {
            self.refuse_if(seen.contains(&a) && seen.contains(&b), format_args!("`.{a}` conflicts with `.{b}`"))?;
        }
        let has_shapes = seen.contains(&"reqntid") && seen.contains(&"reqnctapercluster");
        let lacks_shapes = seen.contains(&"blocksareclusters") && !has_shapes;
        self.refuse_if(lacks_shapes, "`.blocksareclusters` needs `.reqntid` and `.reqnctapercluster`")?;
        Ok(tuning)
    }

    /// Reads one of a kernel's directives, and says whether there was one.
    fn kernel_directive(&mut self, tuning: &mut Tuning) -> Result<bool> {
        let Some(word) = self.word() else { return Ok(false) };
        let requirement = match word {
            "maxntid" | "reqntid" | "maxnreg" | "minnctapersm" | "maxnctapersm" | "pragma" => "",
            "reqnctapercluster" | "explicitcluster" | "maxclusterrank" => "7.8/90",
            "blocksareclusters" => "9.0/90",
            _ => return Ok(false),
        };
        self.require(requirement, format_args!("`.{word}`"))?;
        self.refuse_if(word == "maxnctapersm", "`.maxnctapersm` has been replaced by `.minnctapersm`")?;
        self.advance();
        let mut is_zero = false;
        match word {
            "maxntid" => is_zero = tuning.max_threads.insert(self.dimensions()?).contains(&0),
            "reqntid" => is_zero = tuning.required_threads.insert(self.dimensions()?).contains(&0),
            "maxnreg" => is_zero = *tuning.max_registers.insert(self.u32_literal()?) == 0,
            "minnctapersm" => is_zero = self.u32_literal()? == 0,
            "reqnctapercluster" => tuning.needs_cluster |= self.dimensions()? != [1; 3],
            "explicitcluster" | "blocksareclusters" => tuning.needs_cluster = true,
            "pragma" => self.pragma()?,
            _ => {
                self.u32_literal()?;
            }
        }
        self.refuse_if(is_zero, format_args!("`.{word}` cannot be 0"))?;
        Ok(true)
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
