//! Declarations of variables and parameters. Initialisers become bytes at once, since tables can be large.

use super::error::Result;
use super::expression::WARP_SIZE;
use super::parser::Parser;
use super::token::Token;
use crate::declarations::{Initializer, Linkage, Relocation, Variable};
use crate::limits;
use crate::types::{Space, Type, TypeClass};

/// In a list of an array's dimensions, one that was written `[]`.
const OPEN_DIMENSION: u64 = 0;
const ADDRESS_BYTES: u8 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DeclarationSite {
    /// In a function's body, or outside functions.
    Statement,
    KernelParameter,
    FunctionParameter,
}

impl Parser<'_> {
    pub(super) fn linkage(&mut self) -> Linkage {
        let linkage = match self.word() {
            Some("visible") => Linkage::Visible,
            Some("weak") => Linkage::Weak,
            Some("common") => Linkage::Common,
            Some("extern") => Linkage::Extern,
            _ => return Linkage::Internal,
        };
        self.advance();
        linkage
    }

    /// `.space .type a, b[4] = {...};`
    pub(super) fn variables(&mut self, linkage: Linkage) -> Result<Vec<Variable>> {
        let template = Variable { linkage, ..self.specifiers(DeclarationSite::Statement)? };
        let variables = self.separated(|parser| parser.declarator(template.clone(), DeclarationSite::Statement))?;
        self.semicolon()?;
        Ok(variables)
    }

    /// `(.param .type a, ...)`, or nothing.
    pub(super) fn parameters(&mut self, site: DeclarationSite) -> Result<Vec<Variable>> {
        if self.token != Token::OpenParen {
            return Ok(Vec::new());
        }
        self.bracketed(Token::CloseParen, |parser| {
            let template = parser.specifiers(site)?;
            if !matches!(template.space, Space::Param | Space::Reg) {
                return Err(parser.error(format!("a parameter cannot be in {} space", template.space)));
            }
            parser.declarator(template, site)
        })
    }

    /// The list after `.attribute`. Returns whether it has `.managed`.
    pub(super) fn attributes(&mut self) -> Result<bool> {
        if self.token != Token::OpenParen {
            return Err(self.unexpected("`(`"));
        }
        let attributes = self.bracketed(Token::CloseParen, |parser| {
            let attribute = parser.expect(Token::Word, "an attribute")?;
            match attribute {
                ".managed" => parser.require("4.0/30", "`.managed`")?,
                ".unified" => parser.require("8.0/90", "`.unified`")?,
                _ => parser.refuse_if(true, format_args!("`{attribute}` is no attribute"))?,
            }
            if parser.token == Token::OpenParen {
                parser.bracketed(Token::CloseParen, Self::integer)?;
            }
            Ok(attribute)
        })?;
        Ok(attributes.contains(&".managed"))
    }

    /// All that comes before the name, as a variable that has no name yet. The vector size and the type come last, and
    /// after them only what a parameter points to.
    fn specifiers(&mut self, site: DeclarationSite) -> Result<Variable> {
        let line = self.line();
        let mut space = None;
        let mut ty = None;
        let mut align = 1;
        let mut vector_length = 1;
        let mut managed = false;
        while let Some(word) = self.word() {
            let is_in_place = match word {
                "ptr" => ty.is_some() && site == DeclarationSite::KernelParameter,
                "align" if ty.is_some() => site == DeclarationSite::KernelParameter,
                "v8" => false,
                _ => ty.is_none() && (vector_length == 1 || Type::from_name(word).is_some()),
            };
            self.refuse_if(!is_in_place, format_args!("`.{word}` does not belong in a declaration here"))?;
            self.advance();
            match word {
                "align" => align = self.alignment()?,
                "attribute" => managed = self.attributes()?,
                "ptr" => self.pointee()?,
                "v2" => vector_length = 2,
                "v4" => vector_length = 4,
                "v8" => vector_length = 8,
                _ if space.is_none() && Space::from_name(word).is_some() => space = Space::from_name(word),
                _ if ty.is_none() && Type::from_name(word).is_some() => ty = Type::from_name(word),
                _ => return Err(self.error(format!("`.{word}` does not belong in a declaration here"))),
            }
        }
        let space = space.ok_or_else(|| self.unexpected("a declaration"))?;
        let ty = ty.ok_or_else(|| self.unexpected("a type"))?;
        Ok(Variable {
            name: String::new(),
            space,
            linkage: Linkage::Internal,
            ty,
            vector_length,
            align: align.max(ty.bytes() * vector_length),
            elements: 1,
            is_array: false,
            range_length: None,
            managed,
            initializer: None,
            line,
        })
    }

    fn alignment(&mut self) -> Result<u32> {
        let align = self.u32_literal()?;
        if align.is_power_of_two() {
            Ok(align)
        } else {
            Err(self.error(format!("alignment {align} is no power of two")))
        }
    }

    /// What follows `.ptr` describes the memory pointed to, not the parameter.
    fn pointee(&mut self) -> Result<()> {
        if let Some(space) = self.word().and_then(Space::from_name) {
            self.refuse_if(matches!(space, Space::Reg | Space::Param), format_args!("nothing can point to {space}"))?;
            self.advance();
        }
        if self.eat_word("align") {
            self.alignment()?;
        }
        Ok(())
    }

    /// `name`, `name<N>` or `name[2][3] = {...}`, which completes a variable from [`Parser::specifiers`].
    fn declarator(&mut self, mut variable: Variable, site: DeclarationSite) -> Result<Variable> {
        let is_parameter = site != DeclarationSite::Statement;
        variable.name = if is_parameter && self.text() == "_" { self.name()? } else { self.new_name()? }.to_owned();
        if self.eat(Token::Less) {
            self.refuse_if(is_parameter, "a parameter cannot be a range of names")?;
            variable.range_length = Some(self.u32_literal()?);
            self.expect(Token::Greater, "`>`")?;
            let has_more = matches!(self.token, Token::OpenBracket | Token::Assign);
            self.refuse_if(has_more, "a range of names can have neither a size nor an initialiser")?;
        }
        let mut dimensions = Vec::new();
        while self.eat(Token::OpenBracket) {
            let is_open = self.token == Token::CloseBracket;
            let is_literal = self.peek() == Some(Token::CloseBracket);
            self.refuse_if(!is_open && !is_literal, "an array's size must be a plain number")?;
            self.refuse_if(variable.is_array && is_parameter, "a parameter has at most one dimension")?;
            self.refuse_if(variable.is_array && is_open, "only an array's first dimension may be left open")?;
            dimensions.push(if is_open { OPEN_DIMENSION } else { self.integer()? });
            variable.is_array = true;
            self.expect(Token::CloseBracket, "`]`")?;
        }
        // A vector is initialised like one more dimension.
        if variable.vector_length > 1 {
            dimensions.push(variable.vector_length.into());
        }
        // Refuse too large an array before reading its initialiser.
        self.array_bytes(&dimensions, variable.ty)?;
        if self.eat(Token::Assign) {
            variable.initializer = self.initializer(&variable, &mut dimensions)?;
        }
        let element_bytes = variable.ty.bytes() * variable.vector_length;
        variable.elements = self.array_bytes(&dimensions, variable.ty)? / u64::from(element_bytes);
        Ok(variable)
    }

    /// The size of an array of `ty`, or an error if that is beyond the limit.
    fn array_bytes(&mut self, dimensions: &[u64], ty: Type) -> Result<u64> {
        let grow = |size: u64, &length: &u64| size.checked_mul(length).filter(|&size| size <= limits::VARIABLE_BYTES);
        dimensions.iter().rev().try_fold(ty.bytes().into(), grow).ok_or_else(|| self.error("this array is too large"))
    }

    /// Fills in the first dimension if it was left open.
    fn initializer(&mut self, variable: &Variable, dimensions: &mut [u64]) -> Result<Option<Initializer>> {
        if !matches!(variable.space, Space::Global | Space::Const) {
            return Err(self.error(format!("a {} variable cannot have an initialiser", variable.space)));
        }
        if variable.ty.class() == TypeClass::Opaque {
            self.refuse_if(self.token != Token::OpenBrace, "this initialiser needs braces")?;
            // `{ filter_mode = nearest, ... }`: the host sets these properties when it binds the reference.
            while !matches!(self.token, Token::Semicolon | Token::End | Token::Invalid) {
                self.advance();
            }
            return Ok(None);
        }
        let mut initializer = Initializer::default();
        let length = self.values(&mut initializer, variable.ty, dimensions)?;
        if dimensions.first() == Some(&OPEN_DIMENSION) {
            dimensions[0] = length;
        }
        if initializer.bytes.len() as u64 > self.array_bytes(dimensions, variable.ty)? {
            return Err(self.error("only an array's first dimension may be left open"));
        }
        Ok(Some(initializer))
    }

    /// Reads the values of a (sub-)array, and returns how many there were. NVIDIA's assembler lays all values end to
    /// end, even after an inner list that is short, although its manual says that such a list is padded.
    fn values(&mut self, out: &mut Initializer, ty: Type, dimensions: &[u64]) -> Result<u64> {
        let Some((&length, inner)) = dimensions.split_first() else {
            self.value(out, ty)?;
            return Ok(1);
        };
        if self.token != Token::OpenBrace {
            return Err(self.unexpected("`{`"));
        }
        let items = self.bracketed(Token::CloseBrace, |parser| parser.values(out, ty, inner).map(drop))?;
        let count = items.len() as u64;
        if length != OPEN_DIMENSION && count > length {
            return Err(self.error("this initialiser has too many values"));
        }
        Ok(count)
    }

    /// Appends one value: a constant or an address, or one byte of either, as in `0xFF00(symbol)`.
    fn value(&mut self, out: &mut Initializer, ty: Type) -> Result<()> {
        let size = ty.bytes() as u8;
        let masked_byte = self.byte_mask()?;
        let bits = if self.token == Token::Name && self.text() != WARP_SIZE {
            let (symbol, addend) = self.symbol()?;
            let can_hold_address = masked_byte.is_some() || matches!(ty, Type::U32 | Type::U64);
            self.refuse_if(!can_hold_address, format_args!("an address is not a {ty}"))?;
            let bytes = match masked_byte {
                Some(byte) => byte..byte + 1,
                None => 0..size.min(ADDRESS_BYTES),
            };
            out.relocations.push(Relocation { offset: out.bytes.len() as u64, symbol, addend, bytes });
            0
        } else if let Some(byte) = masked_byte {
            (self.integer()? >> (8 * byte)) & 0xff
        } else {
            let constant = self.constant()?;
            constant.bits_as(ty).ok_or_else(|| self.error(format!("this constant is not a {ty}")))?
        };
        if masked_byte.is_some() {
            self.expect(Token::CloseParen, "`)`")?;
        }
        out.bytes.extend_from_slice(&u128::from(bits).to_le_bytes()[..size.into()]);
        Ok(())
    }

    /// Reads `0xFF00(`, if that is what follows, and gives the number of the byte that the mask selects.
    fn byte_mask(&mut self) -> Result<Option<u8>> {
        if self.token != Token::Number || !self.lexer.remainder().trim_start().starts_with('(') {
            return Ok(None);
        }
        self.require("7.1", "a mask in an initialiser")?;
        let mask = self.integer()?;
        let byte = (0..ADDRESS_BYTES).find(|byte| mask == 0xff << (8 * byte));
        let byte = byte.ok_or_else(|| self.error("a mask must select one whole byte"))?;
        self.advance();
        Ok(Some(byte))
    }

    /// `name+4` or `generic(name)+4`. Global and constant addresses are generic ones too, so the two are the same.
    fn symbol(&mut self) -> Result<(String, i64)> {
        let mut name = self.name()?;
        if name == "generic" && self.eat(Token::OpenParen) {
            name = self.name()?;
            self.expect(Token::CloseParen, "`)`")?;
        }
        Ok((name.to_owned(), self.displacement()?.unwrap_or(0)))
    }
}
