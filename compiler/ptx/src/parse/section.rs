//! The contents of a `.section` of debug information. Nothing here uses them, so they are only checked.

use super::error::Result;
use super::parser::Parser;
use super::token::Token;
use crate::isa::Isa;
use crate::types::Type;

/// `text` lies between the section's braces. Gives the labels that it defines.
pub(crate) fn check_section(text: &str, first_line: u32, isa: Isa) -> Result<Vec<&str>> {
    let mut labels = Vec::new();
    let mut parser = Parser::new(text, first_line, isa);
    while parser.token != Token::End {
        if parser.token == Token::Name {
            labels.push(parser.advance());
            parser.require("7.0", "a label in a section")?;
            parser.expect(Token::Colon, "`:`")?;
            continue;
        }
        let Some(ty @ (Type::B8 | Type::B16 | Type::B32 | Type::B64)) = parser.word().and_then(Type::from_name) else {
            return Err(parser.unexpected("a label, or one of .b8 .b16 .b32 .b64"));
        };
        parser.advance();
        parser.separated(|parser| parser.section_value(ty))?;
    }
    Ok(labels)
}

impl Parser<'_> {
    /// A number, a label or the name of a section with an optional offset, or the difference of two labels.
    fn section_value(&mut self, ty: Type) -> Result<()> {
        let is_section = self.word().is_some_and(|word| Type::from_name(word).is_none());
        if is_section || self.token == Token::Name {
            self.advance();
            return if self.eat(Token::Minus) { self.name().map(drop) } else { self.displacement().map(drop) };
        }
        let value = self.integer()? as i64;
        let fits = value.unsigned_abs().unbounded_shr(ty.bits()) == 0;
        self.refuse_if(!fits, format_args!("{value} is out of range for {ty}"))
    }
}
