//! The IR's types and operations.
//!
//! A value has a width and no more, like a PTX `.b32` register: the operation says whether the bits are signed or a
//! float. Every pure operation is total, so an inactive lane can compute on unspecified values. [`crate::eval`] defines
//! the pure operations, and [`crate::effects`] says what each of the others may do.

mod arithmetic;
mod intrinsic;
pub(crate) mod listed;
mod memory;
mod threads;
mod types;

use serde::{Deserialize, Serialize};

pub use arithmetic::{Binary, Compare, Convert, Float, FloatCompare, FloatMode, Rounding, Unary};
pub use intrinsic::Intrinsic;
pub use memory::{Access, Atomic, Order, Scope, Space};
pub use threads::{Axis, Barrier, Special, Trap, WarpOp};
pub use types::Type;

use crate::entities::{FunctionId, Variable};
use crate::legalise::Compound;

/// What an instruction does. Arguments and results are in the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Float(Float, FloatMode),
    FloatCompare(FloatCompare),
    Convert(Convert),
    /// `(b1, if true, if false)`
    Select,
    Special(Special),
    /// The kernel's parameter bytes at this offset, which must lie within them.
    Parameter(u32),
    /// Entry of the module's table of globals: the `B64` address of a variable.
    GlobalAddress(u32),
    /// `(address) -> values`: one to eight adjacent values of one type.
    Load(Access),
    /// `(address, values...)`
    Store(Access),
    /// `(address, operands...) -> old value`
    Atomic(Atomic, Access),
    Fence(Scope),
    /// `-> b32`: the lanes that execute this instruction together.
    ActiveMask,
    Warp(WarpOp),
    Barrier(Barrier),
    Intrinsic(Intrinsic),

    // No engine sees the operations below: `prepare` removes them.
    /// A floating-point operation that legalisation turns into primitives.
    Compound(Compound),
    /// Reads a variable. One that was never set is 0.
    Get(Variable),
    Set(Variable),
    Call(FunctionId),
    /// `-> b32`: the [`Space::Local`] address of this function's frame.
    FrameBase,
    /// `-> b32`: the first unused [`Space::Local`] address. The stack grows upwards.
    StackTop,
    /// `(b32)`: moves the top of the stack, until the function returns.
    SetStackTop,
}

impl Op {
    /// The memory operand of a load, store or atomic, for code that lowers those three. An analysis asks
    /// [`Op::effects`] instead, which knows the accesses of intrinsics too.
    #[inline(always)]
    pub fn access(self) -> Option<Access> {
        match self {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }
}
