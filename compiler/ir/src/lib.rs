//! The kernel IR: a small SSA form that says what one thread does, with barriers and warp operations as primitives.
//!
//! A PTX instruction gets its meaning once, in [`lower`]. [`prepare`] then runs the passes that leave a single function
//! of primitive operations, which every engine executes. Nothing here knows of the driver or of LLVM.
#![forbid(unsafe_code)]

mod builder;
pub mod eval;
pub mod expand;
mod function;
mod kernel;
pub mod lower;
mod op;
pub mod passes;
mod print;
mod routine;

pub mod analysis;

pub use builder::Builder;
pub use function::{
    Block, BlockData, Definition, Edge, Function, Inst, Instruction, Terminator, Value, Values, Variable,
};
pub use kernel::{FunctionId, Kernel};
pub use op::*;
pub use routine::Routine;

/// The number of threads in a warp.
pub const LANES: usize = 32;
