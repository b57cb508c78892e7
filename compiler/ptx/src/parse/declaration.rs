//! Declarations of variables and parameters. Initialisers become bytes at once, since tables can be large.

use super::expression::WARP_SIZE;
use super::{Parser, Result, Token};
use crate::{Initializer, Kind, Linkage, Relocation, Space, Type, Variable, limits};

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
        let template = Variable { linkage, ..self.specifiers()? };
        let variables = self.separated(|parser| parser.declarator(template.clone()))?;
        self.semicolon()?;
        Ok(variables)
    }

    /// `(.param .type a, ...)`, or nothing.
    pub(super) fn parameters(&mut self) -> Result<Vec<Variable>> {
        if self.token != Token::OpenParen {
            return Ok(Vec::new());
        }
        self.bracketed(Token::CloseParen, |parser| {
            let template = parser.specifiers()?;
            if !matches!(template.space, Space::Param | Space::Reg) {
                return Err(parser.error(format!("a parameter cannot be in {} space", template.space)));
            }
            parser.declarator(template)
        })
    }

    /// The list after `.attribute`. Returns whether it has `.managed`.
    pub(super) fn attributes(&mut self) -> Result<bool> {
        if self.token != Token::OpenParen {
            return Err(self.unexpected("`(`"));
        }
        let attributes = self.bracketed(Token::CloseParen, |parser| {
            let attribute = parser.expect(Token::Word, "an attribute")?;
            if parser.token == Token::OpenParen {
                parser.bracketed(Token::CloseParen, Self::integer)?;
            }
            Ok(attribute)
        })?;
        Ok(attributes.contains(&".managed"))
    }

    /// All that comes before the name, in any order, as a variable that has no name yet.
    fn specifiers(&mut self) -> Result<Variable> {
        let line = self.line();
        let (mut space, mut ty, mut align, mut lanes, mut managed) = (None, None, None, 1, false);
        while let Some(word) = self.word() {
            self.advance();
            match word {
                "align" => align = Some(self.alignment()?),
                "attribute" => managed = self.attributes()?,
                "ptr" => self.pointee()?,
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                "v8" => lanes = 8,
                _ if space.is_none() && Space::from_name(word).is_some() => space = Space::from_name(word),
                _ if ty.is_none() && Type::from_name(word).is_some() => ty = Type::from_name(word),
                _ => return Err(self.error(format!("`.{word}` does not belong in a declaration here"))),
            }
        }
        let space = space.ok_or_else(|| self.unexpected("a declaration"))?;
        let ty = ty.ok_or_else(|| self.unexpected("a type"))?;
        let align = align.unwrap_or(1).max(ty.bytes() * lanes);
        let (name, linkage) = (String::new(), Linkage::Internal);
        Ok(Variable {
            name,
            space,
            linkage,
            ty,
            lanes,
            align,
            elements: 1,
            count: None,
            managed,
            initializer: None,
            line,
        })
    }

    fn alignment(&mut self) -> Result<u32> {
        let align = self.count()?;
        if align.is_power_of_two() {
            Ok(align)
        } else {
            Err(self.error(format!("alignment {align} is no power of two")))
        }
    }

    /// What follows `.ptr` describes the memory pointed to, not the parameter.
    fn pointee(&mut self) -> Result<()> {
        if self.word().and_then(Space::from_name).is_some() {
            self.advance();
        }
        if self.eat_word("align") {
            self.alignment()?;
        }
        Ok(())
    }

    fn declarator(&mut self, mut variable: Variable) -> Result<Variable> {
        variable.name = self.name()?.to_owned();
        if self.eat(Token::Less) {
            variable.count = Some(self.count()?);
            self.expect(Token::Greater, "`>`")?;
        }
        let mut dimensions = Vec::new();
        while self.eat(Token::OpenBracket) {
            dimensions.push(if self.token == Token::CloseBracket { 0 } else { self.integer()? });
            self.expect(Token::CloseBracket, "`]`")?;
        }
        if variable.lanes > 1 {
            dimensions.push(variable.lanes.into());
        }
        self.extent(&dimensions, variable.ty)?;
        if self.eat(Token::Assign) {
            variable.initializer = self.initializer(&variable, &mut dimensions)?;
        }
        variable.elements = self.extent(&dimensions, variable.ty)? / u64::from(variable.ty.bytes() * variable.lanes);
        Ok(variable)
    }

    /// The bytes in an array of `ty`.
    fn extent(&mut self, dimensions: &[u64], ty: Type) -> Result<u64> {
        let grow = |size: u64, &length: &u64| size.checked_mul(length).filter(|&size| size <= limits::VARIABLE_BYTES);
        dimensions.iter().rev().try_fold(ty.bytes().into(), grow).ok_or_else(|| self.error("this array is too large"))
    }

    /// Fills in the first dimension if it was left open.
    fn initializer(&mut self, variable: &Variable, dimensions: &mut [u64]) -> Result<Option<Initializer>> {
        if !matches!(variable.space, Space::Global | Space::Const) {
            return Err(self.error(format!("a {} variable cannot have an initialiser", variable.space)));
        }
        if variable.ty.kind() == Kind::Opaque {
            // `{ filter_mode = nearest, ... }`: the host sets these properties when it binds the reference.
            while !matches!(self.token, Token::Semicolon | Token::End | Token::Invalid) {
                self.advance();
            }
            return Ok(None);
        }
        let mut initializer = Initializer::default();
        let length = self.values(&mut initializer, variable.ty, dimensions)?;
        if let Some(open @ 0) = dimensions.first_mut() {
            *open = length;
        }
        if initializer.bytes.len() as u64 > self.extent(dimensions, variable.ty)? {
            return Err(self.error("only an array's first dimension may be left open"));
        }
        Ok(Some(initializer))
    }

    /// Reads the values of a (sub-)array, and returns how many there were. NVIDIA's assembler lays all values end to
    /// end, even after an inner list that is short, although its manual says that such a list is padded.
    fn values(&mut self, out: &mut Initializer, ty: Type, dimensions: &[u64]) -> Result<u64> {
        let Some((&length, inner)) = dimensions.split_first() else {
            return self.value(out, ty).map(|()| 1);
        };
        if self.token != Token::OpenBrace {
            return Err(self.unexpected("`{`"));
        }
        let count = self.bracketed(Token::CloseBrace, |parser| parser.values(out, ty, inner).map(drop))?.len() as u64;
        if count > length && length != 0 { Err(self.error("this initialiser has too many values")) } else { Ok(count) }
    }

    fn value(&mut self, out: &mut Initializer, ty: Type) -> Result<()> {
        let offset = out.bytes.len() as u64;
        let size = ty.bytes() as u8;
        let masked = self.token == Token::Number && self.lexer.remainder().trim_start().starts_with('(');
        let mut bytes = 0..size.min(8);
        if masked {
            let mask = self.integer()?;
            let byte = (0..8).find(|byte| mask == 0xff << (8 * byte));
            let byte = byte.ok_or_else(|| self.error("a mask must select one whole byte"))?;
            bytes = byte..byte + 1;
            self.advance();
        }
        let bits = if self.token == Token::Name && self.text() != WARP_SIZE {
            let (symbol, addend) = self.symbol()?;
            out.relocations.push(Relocation { offset, symbol, addend, bytes });
            0
        } else if masked {
            (self.integer()? >> (8 * bytes.start)) & 0xff
        } else {
            let constant = self.constant()?;
            constant.bits_as(ty).ok_or_else(|| self.error(format!("this constant is not a {ty}")))?
        };
        if masked {
            self.expect(Token::CloseParen, "`)`")?;
        }
        out.bytes.extend_from_slice(&u128::from(bits).to_le_bytes()[..size.into()]);
        Ok(())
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
