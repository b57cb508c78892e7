//! PTX's tokens. They carry no values: the parser reads those from the text.

use logos::{FilterResult, Lexer, Logos};

use crate::limits;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\x0b\x0c]+")]
pub(super) enum Token {
    #[regex(r"[a-zA-Z_$%][a-zA-Z0-9_$]*", |lexer| lexer.span().len() <= limits::NAME_BYTES)]
    Name,
    /// A directive or modifier, with its dot.
    #[regex(r"\.[a-zA-Z0-9_]+", qualifiers)]
    Word,
    /// An integer in any base, a `0f` or `0d` pattern, or a decimal fraction.
    #[regex(r"[0-9]", number)]
    Number,
    #[token("\"", string)]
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
    /// Text that is no token. What is skipped is here only because every pattern needs a variant.
    #[token("//", skip_trivia)]
    #[token("/*", skip_trivia)]
    #[token("\u{feff}", skip_trivia)]
    #[token("#", skip_trivia)]
    Invalid,
    End,
}

/// The length of the comment at the start of `text`, or `None` if it is never closed.
pub(super) fn comment_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'/', b'*', rest @ ..] => memchr::memmem::find(rest, b"*/").map(|length| length + "/**/".len()),
        _ => Some(memchr::memchr(b'\n', text).unwrap_or(text.len())),
    }
}

/// The offset just past the string that is open at `at`. The end of its line ends it too.
pub(super) fn string_end(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr::memchr3(b'"', b'\\', b'\n', text.get(at..)?)? + 1;
        if text[at - 1] != b'\\' {
            return Some(at);
        }
        at += 1;
    }
}

/// Skips all comments and white space up to the next token at once, so that a long run of them does not deepen the
/// lexer's stack.
fn skip_trivia(lexer: &mut Lexer<'_, Token>) -> FilterResult<(), ()> {
    let text = lexer.source().as_bytes();
    let mut end = lexer.span().start;
    loop {
        end += match text[end..] {
            [b'/', b'/' | b'*', ..] => match comment_length(&text[end..]) {
                Some(length) => length,
                None => return FilterResult::Error(()),
            },
            [b'#', ..] if is_line_marker(&text[end..]) => comment_length(&text[end..]).unwrap_or(1),
            [b'#', ..] if end == lexer.span().start => return FilterResult::Error(()),
            // A byte-order mark.
            [0xef, 0xbb, 0xbf, ..] => 3,
            [b' ' | b'\t'..=b'\r', ..] => 1,
            _ => break,
        };
    }
    lexer.bump(end - lexer.span().end);
    FilterResult::Skip
}

/// Takes the rest of a string, if it is closed. As a pattern this would need stack for every letter.
fn string(lexer: &mut Lexer<'_, Token>) -> bool {
    let rest = lexer.remainder().as_bytes();
    match string_end(rest, 0) {
        Some(end) if rest[end - 1] == b'"' => {
            lexer.bump(end);
            true
        }
        _ => false,
    }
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
        let starts_modifier = rest.first().is_some_and(|byte| byte.is_ascii_alphabetic() && !b"eE".contains(byte));
        if !starts_modifier {
            lexer.bump(1 + word_length(rest));
        }
    }
    // The sign of an exponent, as in `1.5e+1`. In `0x1e+1` it is an operator.
    let mantissa = lexer.slice().strip_suffix(['e', 'E']);
    if mantissa.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
        && let [b'+' | b'-', rest @ ..] = lexer.remainder().as_bytes()
    {
        lexer.bump(1 + word_length(rest));
    }
}

/// Whether `text` starts with `# 12 "file"` or `#line 12 "file"`, which the C preprocessor leaves behind.
fn is_line_marker(text: &[u8]) -> bool {
    let rest = text.strip_prefix(b"#line").unwrap_or(&text[1..]);
    rest.iter().find(|byte| !b" \t".contains(byte)).is_some_and(u8::is_ascii_digit)
}
