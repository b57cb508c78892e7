//! Reads CUDA images and the PTX in them.
//!
//! [`image`] opens the containers that programs hand to the driver and yields PTX text. [`Module::parse`] indexes
//! that text: it reads every declaration but only finds the ends of function bodies, because real modules reach tens
//! of megabytes and a program uses few of their kernels. [`Module::body`] parses one body when it is needed.
//!
//! The parser knows PTX's grammar and none of its instructions. An instruction is an opcode, modifiers and operands,
//! so one that is newer than this crate still parses and can fail by name, in its own kernel only.

#![forbid(unsafe_code)]

mod ast;
pub mod image;
mod limits;
mod module;
mod parse;
mod types;

pub use ast::{Body, Constant, Guard, Instruction, Operand, Prototype, SourceLocation, Statement};
pub use module::{Alias, Function, Initializer, Linkage, Module, Relocation, Target, Tuning, Variable, Version};
pub use parse::{ParseError, ParseErrorKind};
pub use types::{Kind, Space, Type};
