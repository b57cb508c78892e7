//! The kernel IR: a small SSA form that says what one thread does, with barriers and warp operations as primitives.
//!
//! A PTX instruction gets its meaning once, in [`lower`]. [`prepare`] then runs the passes that leave a single function
//! of primitive operations, which every engine executes. [`simt`] plans how a warp's lanes run it on a CPU, and [`amd`]
//! lowers it for an AMD GPU. Nothing here knows of the driver, of LLVM or of the machine that it runs on.
#![forbid(unsafe_code)]

pub mod abi;
pub mod amd;
pub mod analysis;
mod builder;
mod copy;
pub mod debug_info;
pub mod effects;
mod entities;
pub mod eval;
#[cfg(test)]
mod filetests;
mod function;
pub mod instrument;
mod kernel;
pub mod legalise;
pub mod lower;
pub mod matrix;
mod op;
mod passes;
pub mod pipeline;
mod request;
mod signature;
pub mod simt;
mod target;
#[cfg(test)]
mod tests;
pub mod text;
pub mod texture;
mod verify;

pub use builder::Builder;
pub use entities::{BasicBlock, FunctionId, Inst, Value, Variable};
pub use function::{BasicBlockData, Definition, Edge, Function, Instruction, Terminator, Values};
pub use kernel::{Kernel, Requirements};
pub use op::{
    Access, Atomic, Axis, Barrier, Binary, Compare, Convert, Float, FloatCompare, FloatMode, Intrinsic, Op, Order,
    Rounding, Scope, Space, Special, Trap, Type, Unary, WarpOp,
};
pub use pipeline::{PipelineOptions, prepare};
pub use request::Request;
pub use target::{BlockShape, Target};
pub use verify::{VerifierError, verify};

/// The number of threads in a warp.
pub const LANES: usize = 32;
