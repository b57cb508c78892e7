//! The IR's text form, which prints and parses.
//!
//! ```text
//! kernel "scale" parameters 8 shared 0
//!
//! f0 = function "scale" frame 0 {
//! block0:
//!     v0: b64 = parameter.0
//!     v1: b32 = load.global v0
//!     v2: b32 = mul v1, 3
//!     store.global v0, v2
//!     exit
//! }
//! ```
//!
//! A constant is written in place. Its type follows it, as in `7:b8`, unless that is the type that its neighbours suggest.
//! `//` starts a comment. Source lines, call sites and the instrumentation's metadata are not part of the text.

mod mnemonic;
mod operands;
mod parse;
mod print;

pub use parse::{ParseError, parse_kernel};
