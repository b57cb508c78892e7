//! Why a text is not accepted.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub kind: ParseErrorKind,
    pub line: u32,
    pub message: String,
}

impl ParseError {
    pub(crate) fn invalid(line: u32, message: impl Into<String>) -> ParseError {
        ParseError { kind: ParseErrorKind::Syntax, line, message: message.into() }
    }
}

/// The driver answers each of these with a different code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    /// The text does not begin with `.version`.
    NotPtx,
    /// `.version` is newer than any that we know.
    Version,
    /// Any other mistake, in grammar or in meaning.
    Syntax,
}

pub(super) type Result<T> = std::result::Result<T, ParseError>;
