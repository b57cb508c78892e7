//! What a thread knows of its launch, and the operations by which threads act together.

use serde::{Deserialize, Serialize};

use super::arithmetic::Binary;
use super::listed::listed;
use super::types::Type;

listed! {
    Axis { X, Y, Z }
}

/// A value that the launch gives each thread, like PTX's special registers. Addresses are `B64` and the rest `B32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Special {
    ThreadIndex(Axis),
    BlockSize(Axis),
    BlockIndex(Axis),
    GridSize(Axis),
    Lane,
    /// The warp's number within its block.
    Warp,
    DynamicSharedBytes,
    /// The size of a thread's local memory.
    LocalBytes,
    /// The generic address of the block's shared memory.
    SharedBase,
    /// The generic address of the thread's local memory.
    LocalBase,
    /// The address of the kernel's parameters, in [`Space::Constant`](crate::Space::Constant).
    ParameterBase,
    /// The address of an instrumented kernel's table of [`BoundsCache`](crate::instrument::BoundsCache)s.
    BoundsCaches,
}

impl Special {
    pub fn ty(self) -> Type {
        match self {
            Special::SharedBase | Special::LocalBase | Special::ParameterBase | Special::BoundsCaches => Type::B64,
            _ => Type::B32,
        }
    }
}

/// A warp collective. The first argument is the `B32` member mask, which names the lanes that take part; it waits for
/// those of them that have not exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WarpOp {
    /// `(mask)`
    Sync,
    /// `(mask, value: b32, lane: b32) -> b32`: the value of lane `lane % 32`, or 0 if that lane takes no part.
    Shuffle,
    /// `(mask, b1) -> b32`: the lanes taking part whose predicate is true.
    Ballot,
    /// `(mask, b32 or b64) -> b32`: the lanes taking part that hold the same value.
    Match,
    /// `(mask, b32) -> b32`: all the values, combined.
    Reduce(Binary),
}

listed! {
    /// A barrier among a block's threads. The first arguments are its `B32` number and the `B32` count of threads to
    /// wait for, where 0 means all that have not exited.
    Barrier {
        Sync,
        /// Counts as arrived, without waiting.
        Arrive,
        /// Takes a `B1` too, and gives the `B32` number of threads for which it was true.
        Count,
    }
}

listed! {
    /// Why a thread ends the whole launch.
    Trap {
        /// PTX's `trap` or `brkpt`.
        Instruction,
        /// An indirect call or branch whose target does not exist.
        BadTarget,
        StackOverflow,
        /// A surface access with `.trap` that is out of range.
        SurfaceRange,
    }
}
