//! Statements and operands.

use rustc_hash::FxHashMap;

use super::expression::WARP_SIZE;
use super::{Parser, Result, Token};
use crate::{Body, Guard, Instruction, Operand, Prototype, SourceLocation, Space, Statement, Variable, limits};

/// A file, a line and a column.
type Point = [u32; 3];

/// Parses the text between a function's braces, which the index has found to be balanced.
pub(crate) fn body(text: &str, first_line: u32) -> Result<Body<'_>> {
    let mut parser = Parser::new(text, first_line);
    let mut statements = Vec::new();
    let mut source = None;
    loop {
        let token = parser.token;
        match token {
            Token::End => return Ok(Body { statements }),
            Token::Semicolon => drop(parser.advance()),
            Token::OpenBrace | Token::CloseBrace => {
                statements.push(if parser.advance() == "{" { Statement::Open } else { Statement::Close });
            }
            Token::Word if parser.eat_word("loc") => source = source_of(parser.location()?.0),
            Token::Word if parser.eat_word("pragma") => parser.pragma()?,
            Token::Word if parser.eat_word("file") => drop(parser.file()?),
            Token::Word => {
                let linkage = parser.linkage();
                statements.extend(parser.variables(linkage)?.into_iter().map(Box::new).map(Statement::Variable));
            }
            Token::Name if parser.peek() == Some(Token::Colon) => statements.push(parser.labelled()?),
            _ => statements.push(Statement::Instruction(parser.instruction(source)?)),
        }
    }
}

fn source_of([file, line, _]: Point) -> Option<SourceLocation> {
    (line != 0).then_some(SourceLocation { file, line })
}

/// A `.loc` names only the call that it was inlined at. An earlier one for that call names the next.
pub(crate) fn locations(text: &str, first_line: u32) -> Vec<(u32, Vec<SourceLocation>)> {
    let (mut parser, mut found) = (Parser::new(text, first_line), Vec::new());
    let mut chains: FxHashMap<Point, Vec<SourceLocation>> = FxHashMap::default();
    while !matches!(parser.token, Token::End | Token::Invalid) {
        let line = parser.line();
        if !parser.eat_word("loc") {
            parser.advance();
        } else if let Ok((point, call)) = parser.location() {
            let calls = call.map(|call| chains.get(&call).cloned().unwrap_or_else(|| Vec::from_iter(source_of(call))));
            let chain = Vec::from_iter(
                source_of(point).into_iter().chain(calls.unwrap_or_default()).take(limits::INLINED_CALLS),
            );
            chains.insert(point, chain.clone());
            found.push((line, chain));
        }
    }
    found
}

/// A body that does not parse has no variables; its error comes when it is used.
pub(crate) fn static_variables(text: &str, first_line: u32) -> Vec<Variable> {
    // In a declaration the space starts a word, unlike in `ld.global`.
    let starts_word = |at: usize| at == 0 || !text.as_bytes()[at - 1].is_ascii_alphanumeric();
    let declares = |space| memchr::memmem::find_iter(text.as_bytes(), space).any(starts_word);
    if !declares(".global") && !declares(".const") {
        return Vec::new();
    }
    let statics =
        body(text, first_line).unwrap_or_default().statements.into_iter().filter_map(|statement| match statement {
            Statement::Variable(variable) if matches!(variable.space, Space::Global | Space::Const) => Some(*variable),
            _ => None,
        });
    statics.collect()
}

impl<'a> Parser<'a> {
    /// `.loc file line column, function_name label+4, inlined_at file line column` from the first number.
    pub(super) fn location(&mut self) -> Result<(Point, Option<Point>)> {
        let (location, mut call) = (self.point()?, None);
        while self.eat(Token::Comma) {
            if self.name()? == "inlined_at" {
                call = Some(self.point()?);
            } else {
                self.advance();
                self.displacement()?;
            }
        }
        Ok((location, call))
    }

    fn point(&mut self) -> Result<Point> {
        Ok([self.count()?, self.count()?, self.count()?])
    }

    fn labelled(&mut self) -> Result<Statement<'a>> {
        let (line, name) = (self.line(), self.advance());
        self.advance();
        let statement = if self.eat_word("branchtargets") || self.eat_word("calltargets") {
            Statement::Targets { name, targets: self.separated(Self::targets)?.concat() }
        } else if self.eat_word("callprototype") {
            let returns = self.parameters()?;
            self.name()?;
            let prototype = Prototype { returns, params: self.parameters()? };
            self.tuning()?;
            Statement::Prototype { name, prototype }
        } else {
            return Ok(Statement::Label { name, line });
        };
        self.semicolon()?;
        Ok(statement)
    }

    /// `label`, or `label<N>` for `label0` to `label(N-1)`.
    fn targets(&mut self) -> Result<Vec<String>> {
        let name = self.name()?;
        if !self.eat(Token::Less) {
            return Ok(vec![name.to_owned()]);
        }
        let count = self.count()?;
        self.expect(Token::Greater, "`>`")?;
        let room = self.range_room.checked_sub(u64::from(count) * (name.len() + size_of::<String>()) as u64);
        let limit = limits::RANGE_BYTES >> 20;
        self.range_room = room.ok_or_else(|| self.error(format!("the ranges of labels take more than {limit} MiB")))?;
        Ok((0..count).map(|index| format!("{name}{index}")).collect())
    }

    fn instruction(&mut self, source: Option<SourceLocation>) -> Result<Instruction<'a>> {
        let line = self.line();
        let mut guard = None;
        if self.eat(Token::At) {
            guard = Some(Guard { negated: self.eat(Token::Bang), predicate: self.name()? });
        }
        let opcode = self.expect(Token::Name, "an instruction")?;
        let mut modifiers = Vec::new();
        while self.token == Token::Word {
            modifiers.push(&self.advance()[1..]);
        }
        let operands = match self.token {
            Token::Semicolon => Vec::new(),
            _ if opcode == "call" => self.separated(Self::call_operand)?,
            _ => self.separated(Self::operand)?,
        };
        self.semicolon()?;
        Ok(Instruction { guard, opcode, modifiers, operands, line, source })
    }

    /// Only in a call does `(` open a list and not an expression.
    fn call_operand(&mut self) -> Result<Operand<'a>> {
        match self.token {
            Token::OpenParen => self.bracketed(Token::CloseParen, Self::operand).map(Operand::List),
            _ => self.operand(),
        }
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        let first = self.single_operand()?;
        if self.eat(Token::Or) {
            Ok(Operand::Pair(Box::new(first), Box::new(self.single_operand()?)))
        } else {
            Ok(first)
        }
    }

    fn single_operand(&mut self) -> Result<Operand<'a>> {
        match self.token {
            Token::OpenBrace => self.bracketed(Token::CloseBrace, Self::operand).map(Operand::Vector),
            Token::OpenBracket => {
                let parts = self.bracketed(Token::CloseBracket, Self::operand)?;
                self.eat_word("unified");
                Ok(Operand::Address(parts))
            }
            Token::Name if self.text() != WARP_SIZE => self.named_operand(),
            Token::Bang | Token::Minus if self.precedes_register() => {
                let wrap = if self.advance() == "!" { Operand::Not } else { Operand::Minus };
                Ok(wrap(Box::new(self.named_operand()?)))
            }
            Token::Comma | Token::Semicolon => Err(self.unexpected("an operand")),
            _ => self.constant().map(Operand::Constant),
        }
    }

    fn precedes_register(&self) -> bool {
        let mut ahead = self.lexer.clone();
        ahead.next() == Some(Ok(Token::Name)) && ahead.slice() != WARP_SIZE
    }

    fn named_operand(&mut self) -> Result<Operand<'a>> {
        let name = self.advance();
        if name == "_" {
            Ok(Operand::Sink)
        } else if self.token == Token::Word {
            Ok(Operand::Select(name, &self.advance()[1..]))
        } else if self.eat(Token::OpenBracket) {
            let index = Box::new(self.nested(Self::single_operand)?);
            self.expect(Token::CloseBracket, "`]`")?;
            Ok(Operand::Element(name, index))
        } else {
            Ok(self.displacement()?.map_or(Operand::Name(name), |offset| Operand::Offset(name, offset)))
        }
    }
}
