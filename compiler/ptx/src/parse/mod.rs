//! The PTX grammar, by recursive descent over one token of look-ahead.
//!
//! Recursion happens only in constant expressions, operands and initialisers, and [`Parser::nested`] bounds it.

mod body;
mod declaration;
mod expression;
mod index;
mod token;

#[cfg(test)]
mod tests;

use logos::Logos;

pub(crate) use body::{body, locations, static_variables};
pub(crate) use index::module;
use token::Token;

use crate::limits;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub kind: ParseErrorKind,
    pub line: u32,
    pub message: String,
}

/// The driver answers each of these with a different code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    /// The text does not begin with `.version`.
    NotPtx,
    /// `.version` is newer than any that we know.
    Version,
    Syntax,
}

type Result<T> = std::result::Result<T, ParseError>;

struct Parser<'a> {
    lexer: logos::Lexer<'a, Token>,
    token: Token,
    /// Lines are counted on demand: `counted_line` is the line at byte `counted_to`.
    counted_to: usize,
    counted_line: u32,
    depth: u32,
    /// What is left of [`limits::RANGE_BYTES`].
    range_room: u64,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, first_line: u32) -> Self {
        let lexer = Token::lexer(text);
        let (counted_line, range_room) = (first_line, limits::RANGE_BYTES);
        let mut parser = Self { lexer, token: Token::End, counted_to: 0, counted_line, depth: 0, range_room };
        parser.advance();
        parser
    }

    /// Moves on, and returns the text of the token left behind.
    fn advance(&mut self) -> &'a str {
        let text = self.text();
        self.token = self.lexer.next().map_or(Token::End, |token| token.unwrap_or(Token::Invalid));
        text
    }

    fn text(&self) -> &'a str {
        self.lexer.source().get(self.lexer.span()).unwrap_or("")
    }

    /// The token after the current one.
    fn peek(&self) -> Option<Token> {
        self.lexer.clone().next()?.ok()
    }

    fn line(&mut self) -> u32 {
        let start = self.lexer.span().start.max(self.counted_to);
        let passed = &self.lexer.source().as_bytes()[self.counted_to..start];
        self.counted_line = self.counted_line.saturating_add(memchr::memchr_iter(b'\n', passed).count() as u32);
        self.counted_to = start;
        self.counted_line
    }

    fn eat(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    fn expect(&mut self, token: Token, what: &str) -> Result<&'a str> {
        if self.token == token { Ok(self.advance()) } else { Err(self.unexpected(what)) }
    }

    fn name(&mut self) -> Result<&'a str> {
        self.expect(Token::Name, "a name")
    }

    fn semicolon(&mut self) -> Result<()> {
        self.expect(Token::Semicolon, "`;`").map(drop)
    }

    /// The current token without its dot, if it is a directive or modifier.
    fn word(&self) -> Option<&'a str> {
        (self.token == Token::Word).then(|| &self.text()[1..])
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.word() == Some(word) && self.eat(Token::Word)
    }

    /// Parses `item, item, ...`.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses `item, item, ...` and `close`, from the opening bracket. The list may be empty.
    fn bracketed<T>(&mut self, close: Token, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.advance();
        let items = if self.token == close { Vec::new() } else { self.nested(|parser| parser.separated(item))? };
        self.expect(close, "`,` or a closing bracket")?;
        Ok(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == limits::NESTING {
            return Err(self.error(format!("brackets and operators are nested more than {} deep", limits::NESTING)));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// `.pragma "text", ...;` from the first string. Pragmas are hints to NVIDIA's optimiser.
    fn pragma(&mut self) -> Result<()> {
        self.separated(|parser| parser.expect(Token::String, "a string"))?;
        self.semicolon()
    }

    fn error(&mut self, message: impl Into<String>) -> ParseError {
        ParseError { kind: ParseErrorKind::Syntax, line: self.line(), message: message.into() }
    }

    fn unexpected(&mut self, expected: &str) -> ParseError {
        let found: String = self.text().chars().take(40).flat_map(char::escape_debug).collect();
        match self.token {
            Token::End => self.error(format!("expected {expected}, but the text ends")),
            Token::Invalid if self.text().len() > limits::NAME_BYTES => {
                self.error(format!("the name `{found}...` is longer than {} bytes", limits::NAME_BYTES))
            }
            _ => self.error(format!("expected {expected}, found `{found}`")),
        }
    }
}
