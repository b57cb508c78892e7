//! Reads CUDA images and the PTX in them.
//!
//! [`image`] opens the containers that programs hand to the driver and yields PTX text. [`Module::parse`] indexes
//! that text: it reads every declaration but only finds the ends of function bodies, because real modules reach tens
//! of megabytes and a program uses few of their kernels. [`Module::body`] parses one body when it is needed.
//!
//! The parser knows PTX's grammar and none of its instructions. An instruction is an opcode, modifiers and operands,
//! so one that is newer than this crate still parses and can fail by name, in its own kernel only. A [`Validator`]
//! then refuses what NVIDIA's assembler would.

#![forbid(unsafe_code)]

mod ast;
mod declarations;
pub mod image;
mod isa;
mod limits;
mod module;
mod parse;
mod types;
mod validate;

pub use ast::{Body, Constant, Guard, Instruction, Operand, SourceLocation, Statement, TargetKind};
pub use declarations::{Alias, Function, Initializer, Linkage, Prototype, Relocation, Tuning, Variable};
pub use isa::{FeatureSet, Target, Version};
pub use module::Module;
pub use parse::{ParseError, ParseErrorKind};
pub use types::{Space, Type, TypeClass};
pub use validate::Validator;
