//! Lowers PTX to the kernel IR.
//!
//! A [`Program`] is a set of linked PTX modules. It lists its kernels and variables at once, and lowers a kernel, with
//! the functions that it calls, only when asked. Each instruction is a row of one table; its function reads modifiers
//! and operands through a `Context`, which refuses any modifier that was not read, so that none is silently ignored.

mod arithmetic;
mod call;
mod context;
mod control;
mod error;
mod function;
mod instrumentation;
mod kernel;
mod link;
mod memory;
mod operand;
mod parameter;
mod program;
mod runtime;
mod scope;
mod special;
mod table;
mod tensor;
mod texture;
mod warp;

pub use error::{LoadError, LowerError, Problem};
pub use program::{Global, KernelInfo, LowerOptions, Parameter, Program};
pub use table::instruction_list;

use context::Context;
use table::Row;
/// PTX's types, as opposed to the IR's widths.
use understudy_ptx::Type as Ty;

type Result<T> = std::result::Result<T, Problem>;

/// The IR type that holds a PTX type of up to 64 bits.
fn width(ty: Ty) -> crate::Type {
    crate::Type::with_bits(ty.bits()).unwrap_or(crate::Type::B64)
}

fn invalid(message: impl Into<String>) -> Problem {
    Problem::Invalid(message.into())
}

fn unsupported(what: impl Into<String>) -> Problem {
    Problem::Unsupported(what.into())
}
