//! PTX's tokens. They carry no values: the parser reads those from the text.

use logos::{FilterResult, Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0b\x0c\u{feff}]+")]
pub(super) enum Token {
    #[regex(r"[a-zA-Z_$%][a-zA-Z0-9_$]*")]
    Name,
    /// A directive or modifier, with its dot.
    #[regex(r"\.[a-zA-Z0-9_]+", qualifiers)]
    Word,
    /// An integer in any base, a `0f` or `0d` pattern, or a decimal fraction.
    #[regex(r"[0-9]", number)]
    Number,
    #[regex(r#""([^"\\\n]|\\.)*""#)]
    String,
    #[token(",")]
    Comma,
    #[token(";")]
    Semicolon,
    #[token(":")]
    Colon,
    #[token("@")]
    At,
    #[token("=")]
    Assign,
    #[token("{")]
    OpenBrace,
    #[token("}")]
    CloseBrace,
    #[token("[")]
    OpenBracket,
    #[token("]")]
    CloseBracket,
    #[token("(")]
    OpenParen,
    #[token(")")]
    CloseParen,
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Star,
    #[token("/")]
    Slash,
    #[token("!")]
    Bang,
    #[token("~")]
    Tilde,
    #[token("?")]
    Question,
    #[token("&")]
    And,
    #[token("|")]
    Or,
    #[token("^")]
    Caret,
    #[token("&&")]
    AndAnd,
    #[token("||")]
    OrOr,
    #[token("<")]
    Less,
    #[token(">")]
    Greater,
    #[token("<=")]
    LessEqual,
    #[token(">=")]
    GreaterEqual,
    #[token("==")]
    Equal,
    #[token("!=")]
    NotEqual,
    #[token("<<")]
    ShiftLeft,
    #[token(">>")]
    ShiftRight,
    /// What is no token. Comments are listed here only because the lexer needs a variant for every pattern.
    #[token("//", comment)]
    #[token("/*", comment)]
    Invalid,
    End,
}

/// The length of the comment at the start of `text`, or `None` if it is never closed.
pub(super) fn comment_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'/', b'*', rest @ ..] => memchr::memmem::find(rest, b"*/").map(|end| end + 4),
        _ => Some(memchr::memchr(b'\n', text).unwrap_or(text.len())),
    }
}

/// Skips a comment and those that follow it at once, so that a long run of them does not deepen the lexer's stack.
fn comment(lexer: &mut Lexer<'_, Token>) -> FilterResult<(), ()> {
    let text = lexer.source().as_bytes();
    let mut end = lexer.span().start;
    while matches!(text[end..], [b'/', b'/' | b'*', ..]) {
        let Some(length) = comment_length(&text[end..]) else { return FilterResult::Error(()) };
        end += length;
        end += text[end..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
    }
    lexer.bump(end - lexer.span().end);
    FilterResult::Skip
}

fn word_length(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count()
}

/// Extends `.L2` to `.L2::128B`.
fn qualifiers(lexer: &mut Lexer<'_, Token>) {
    while let [b':', b':', rest @ ..] = lexer.remainder().as_bytes() {
        lexer.bump(2 + word_length(rest));
    }
}

/// Takes the rest of a number. Whether it is well formed shows when its value is read.
fn number(lexer: &mut Lexer<'_, Token>) {
    lexer.bump(word_length(lexer.remainder().as_bytes()));
    if lexer.slice().bytes().all(|byte| byte.is_ascii_digit()) && lexer.remainder().starts_with('.') {
        // `.align 4.b8` has no fraction.
        let rest = &lexer.remainder().as_bytes()[1..];
        if !rest.first().is_some_and(|byte| byte.is_ascii_alphabetic() && !b"eE".contains(byte)) {
            lexer.bump(1 + word_length(rest));
        }
    }
    let mantissa = lexer.slice().strip_suffix(['e', 'E']);
    if mantissa.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
        && let [b'+' | b'-', rest @ ..] = lexer.remainder().as_bytes()
    {
        lexer.bump(1 + word_length(rest));
    }
}
