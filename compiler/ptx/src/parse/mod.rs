//! The PTX grammar, by recursive descent over one token of look-ahead.
//!
//! `parser` has the `Parser`, to which `expression`, `declaration`, `directive`, and then `index`, `body` and
//! `section` add the rules. Recursion happens only in constant expressions, operands and initialisers, and
//! `Parser::nested` bounds it.

mod body;
mod declaration;
mod directive;
mod error;
mod expression;
mod index;
mod parser;
mod section;
mod token;

#[cfg(test)]
mod tests;

pub(crate) use body::{body, locations, static_variables};
pub use error::{ParseError, ParseErrorKind};
pub(crate) use index::index;
pub(crate) use section::check_section;
