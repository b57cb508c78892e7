//! The parser's position in the text, and the steps from which the rules of the grammar are built.

use std::fmt;

use logos::{Lexer, Logos};

use super::error::{ParseError, Result};
use super::token::Token;
use crate::isa::{Isa, Requirement};
use crate::limits;

/// How much of an unexpected token an error quotes.
const QUOTED_CHARACTERS: usize = 40;

pub(super) struct Parser<'a> {
    pub lexer: Lexer<'a, Token>,
    /// The current token, which is the look-ahead.
    pub token: Token,
    pub isa: Isa,
    /// Lines are counted on demand: `counted_line` is the line at byte `counted_to`.
    counted_to: usize,
    counted_line: u32,
    nesting_depth: u32,
    /// What is left of [`limits::LABEL_RANGE_BYTES`].
    pub label_range_budget: u64,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, first_line: u32, isa: Isa) -> Self {
        let mut parser = Self {
            lexer: Token::lexer(text),
            token: Token::End,
            isa,
            counted_to: 0,
            counted_line: first_line,
            nesting_depth: 0,
            label_range_budget: limits::LABEL_RANGE_BYTES,
        };
        parser.advance();
        parser
    }

    /// Moves on, and returns the text of the token left behind.
    pub fn advance(&mut self) -> &'a str {
        let text = self.text();
        self.token = self.lexer.next().map_or(Token::End, |token| token.unwrap_or(Token::Invalid));
        text
    }

    /// The text of the current token.
    pub fn text(&self) -> &'a str {
        self.lexer.source().get(self.lexer.span()).unwrap_or("")
    }

    /// The token after the current one.
    pub fn peek(&self) -> Option<Token> {
        self.lexer.clone().next()?.ok()
    }

    /// The line of the current token.
    pub fn line(&mut self) -> u32 {
        let start = self.lexer.span().start.max(self.counted_to);
        let passed = &self.lexer.source().as_bytes()[self.counted_to..start];
        self.counted_line = self.counted_line.saturating_add(memchr::memchr_iter(b'\n', passed).count() as u32);
        self.counted_to = start;
        self.counted_line
    }

    /// Moves on if the current token is `token`, and says whether it was.
    pub fn eat(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    /// Like [`Parser::eat`], where the token must be there. `what` describes it in the error.
    pub fn expect(&mut self, token: Token, what: &str) -> Result<&'a str> {
        if self.token == token { Ok(self.advance()) } else { Err(self.unexpected(what)) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        self.expect(Token::Name, "a name")
    }

    pub fn semicolon(&mut self) -> Result<()> {
        self.expect(Token::Semicolon, "`;`").map(drop)
    }

    /// A name that is being declared.
    pub fn new_name(&mut self) -> Result<&'a str> {
        let text = self.text();
        self.refuse_if(matches!(text, "_" | "%" | "$" | "WARP_SZ"), format_args!("`{text}` cannot be a name"))?;
        self.name()
    }

    pub fn stray_semicolon(&mut self) -> Result<()> {
        self.refuse_if(true, "this `;` ends no statement")?;
        self.semicolon()
    }

    /// The current token without its dot, if it is a directive or modifier.
    pub fn word(&self) -> Option<&'a str> {
        (self.token == Token::Word).then(|| &self.text()[1..])
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.word() == Some(word) && self.eat(Token::Word)
    }

    /// Parses `item, item, ...`.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses `item, item, ...` and `close`, from the opening bracket. The list may be empty.
    pub fn bracketed<T>(&mut self, close: Token, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.advance();
        let items = if self.token == close { Vec::new() } else { self.nested(|parser| parser.separated(item))? };
        self.expect(close, "`,` or a closing bracket")?;
        Ok(items)
    }

    /// Every recursion of the grammar goes through here, so that no text can overflow the stack.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting_depth == limits::NESTING {
            return Err(self.error(format!("brackets and operators are nested more than {} deep", limits::NESTING)));
        }
        self.nesting_depth += 1;
        let result = parse(self);
        self.nesting_depth -= 1;
        result
    }

    pub fn error(&mut self, message: impl Into<String>) -> ParseError {
        ParseError::invalid(self.line(), message)
    }

    /// Fails at something that can be read but that `ptxas` refuses, unless the module's version is too new to tell.
    pub fn refuse_if(&mut self, is_wrong: bool, message: impl fmt::Display) -> Result<()> {
        if is_wrong && self.isa.is_known() { Err(self.error(message.to_string())) } else { Ok(()) }
    }

    /// Fails unless the module's version and target meet a requirement such as `7.8/90`.
    pub fn require(&mut self, requirement: &str, feature: impl fmt::Display) -> Result<()> {
        match Requirement::new(requirement).check(self.isa, feature) {
            Ok(()) => Ok(()),
            Err(message) => self.refuse_if(true, message),
        }
    }

    pub fn unexpected(&mut self, expected: &str) -> ParseError {
        let found: String = self.text().chars().take(QUOTED_CHARACTERS).flat_map(char::escape_debug).collect();
        match self.token {
            Token::End => self.error(format!("expected {expected}, but the text ends")),
            Token::Invalid if self.text().len() > limits::NAME_BYTES => {
                self.error(format!("the name `{found}...` is longer than {} bytes", limits::NAME_BYTES))
            }
            _ => self.error(format!("expected {expected}, found `{found}`")),
        }
    }
}
