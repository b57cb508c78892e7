//! Function bodies: statements and operands.

use rustc_hash::FxHashMap;

use super::declaration::DeclarationSite;
use super::directive::{LocDirective, SourcePosition};
use super::error::{ParseError, Result};
use super::expression::WARP_SIZE;
use super::parser::Parser;
use super::token::Token;
use crate::ast::{Body, Guard, Instruction, Operand, SourceLocation, Statement, TargetKind};
use crate::declarations::{Linkage, Prototype, Variable};
use crate::isa::Isa;
use crate::limits;
use crate::types::Space;

/// Parses the text between a function's braces, which the index has found to be balanced.
pub(crate) fn body(text: &str, first_line: u32, isa: Isa) -> Result<Body<'_>> {
    let mut parser = Parser::new(text, first_line, isa);
    let mut statements = Vec::new();
    let mut source = None;
    loop {
        let token = parser.token;
        match token {
            Token::End => return Ok(Body { statements }),
            Token::Semicolon => parser.stray_semicolon()?,
            Token::OpenBrace | Token::CloseBrace => {
                parser.advance();
                statements.push(if token == Token::OpenBrace { Statement::Open } else { Statement::Close });
            }
            Token::Word if parser.eat_word("loc") => source = parser.loc()?.position.location(),
            Token::Word if parser.eat_word("pragma") => parser.pragma()?,
            Token::Word if parser.eat_word("file") => {
                parser.refuse_if(true, "`.file` must stand outside functions")?;
                parser.file()?;
            }
            Token::Word => parser.local_declaration(&mut statements)?,
            Token::Name if parser.peek() == Some(Token::Colon) => statements.push(parser.labelled()?),
            _ => statements.push(Statement::Instruction(parser.instruction(source)?)),
        }
    }
}

/// The line of each `.loc` in a body, with its inlining stack, innermost first.
///
/// A `.loc` names only the call that it was inlined at. The rest of its stack is that of the last `.loc` for that call.
pub(crate) fn locations(text: &str, first_line: u32, isa: Isa) -> Vec<(u32, Vec<SourceLocation>)> {
    let mut parser = Parser::new(text, first_line, isa);
    let mut found = Vec::new();
    let mut stacks: FxHashMap<SourcePosition, Vec<SourceLocation>> = FxHashMap::default();
    while !matches!(parser.token, Token::End | Token::Invalid) {
        let line = parser.line();
        if !parser.eat_word("loc") {
            parser.advance();
            continue;
        }
        let Ok(LocDirective { position, inlined_at }) = parser.loc() else { continue };
        let mut stack = Vec::from_iter(position.location());
        if let Some(call) = inlined_at {
            match stacks.get(&call) {
                Some(callers) => stack.extend(callers),
                None => stack.extend(call.location()),
            }
        }
        stack.truncate(limits::INLINED_CALLS);
        stacks.insert(position, stack.clone());
        found.push((line, stack));
    }
    found
}

/// The `.global` and `.const` variables in a body. One that does not parse has none; its error comes when it is used.
pub(crate) fn static_variables(text: &str, first_line: u32, isa: Isa) -> Vec<Variable> {
    // In a declaration the state space starts a word, unlike in `ld.global`.
    let starts_word = |at: usize| at == 0 || !text.as_bytes()[at - 1].is_ascii_alphanumeric();
    let may_declare = |space| memchr::memmem::find_iter(text.as_bytes(), space).any(starts_word);
    if !may_declare(".global") && !may_declare(".const") {
        return Vec::new();
    }
    let static_variable = |statement| match statement {
        Statement::Variable(variable) if matches!(variable.space, Space::Global | Space::Const) => Some(*variable),
        _ => None,
    };
    body(text, first_line, isa).unwrap_or_default().statements.into_iter().filter_map(static_variable).collect()
}

impl<'a> Parser<'a> {
    fn local_declaration(&mut self, statements: &mut Vec<Statement<'a>>) -> Result<()> {
        let linkage = self.linkage();
        if self.word() == Some("func") {
            let function = self.function(linkage)?;
            if function.is_defined() {
                return Err(ParseError::invalid(function.line, "a function cannot be defined inside another"));
            }
            statements.push(Statement::Function(Box::new(function)));
        } else {
            self.refuse_if(linkage != Linkage::Internal, "a variable inside a function cannot have linkage")?;
            statements.extend(self.variables(linkage)?.into_iter().map(Box::new).map(Statement::Variable));
        }
        Ok(())
    }

    /// `name:`, with the list of targets or the prototype that it names, if one follows.
    fn labelled(&mut self) -> Result<Statement<'a>> {
        let line = self.line();
        let name = self.new_name()?;
        self.expect(Token::Colon, "`:`")?;
        let statement = if let Some(word @ ("branchtargets" | "calltargets")) = self.word() {
            self.advance();
            let kind = if word == "calltargets" { TargetKind::Call } else { TargetKind::Branch };
            if kind == TargetKind::Branch {
                self.require("6.0/30", "`.branchtargets`")?;
            }
            Statement::Targets { name, kind, targets: self.separated(Self::targets)?.concat(), line }
        } else if self.eat_word("callprototype") {
            let returns = self.parameters(DeclarationSite::FunctionParameter)?;
            let function_name = self.name()?;
            self.refuse_if(function_name != "_", "a prototype has `_` in place of a name")?;
            let prototype = Prototype { returns, params: self.parameters(DeclarationSite::FunctionParameter)? };
            self.function_directives()?;
            Statement::Prototype { name, prototype, line }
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
        let count = self.u32_literal()?;
        self.expect(Token::Greater, "`>`")?;
        let bytes = u64::from(count) * (name.len() + size_of::<String>()) as u64;
        if bytes > self.label_range_budget {
            return Err(
                self.error(format!("the ranges of labels take more than {} MiB", limits::LABEL_RANGE_BYTES >> 20))
            );
        }
        self.label_range_budget -= bytes;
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

    /// An operand, or two of them as `p|q`.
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

    /// Whether the next token is a name that is not a constant.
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
