//! State spaces, memory orders and atomic operations.

use serde::{Deserialize, Serialize};

use super::listed::listed;
use super::types::Type;

listed! {
    /// Where an address points: PTX's state space.
    Space {
        Generic,
        Global,
        /// Global memory that no thread writes during the launch.
        Constant,
        /// A `B32` offset from [`Special::SharedBase`](crate::Special::SharedBase).
        Shared,
        /// A `B32` offset from [`Special::LocalBase`](crate::Special::LocalBase).
        Local,
        /// A `B32` offset into the local memory of the whole warp. Made by a pass, never by lowering.
        WarpLocal,
    }
}

impl Space {
    pub fn address_type(self) -> Type {
        match self {
            Space::Generic | Space::Global | Space::Constant => Type::B64,
            Space::Shared | Space::Local | Space::WarpLocal => Type::B32,
        }
    }
}

listed! {
    /// How an access is ordered. PTX's `.volatile` is `Relaxed`.
    Order { Weak, Relaxed, Acquire, Release, AcquireRelease }
}

listed! {
    /// The threads that a fence orders against. `System` stands for PTX's `.gpu` too.
    Scope { Block, System }
}

/// The memory operand of a load, store or atomic. The address must be aligned to all the bytes that it moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    pub space: Space,
    pub order: Order,
}

impl Access {
    pub fn weak(space: Space) -> Access {
        Access { space, order: Order::Weak }
    }
}

listed! {
    /// A read-modify-write of a `B16`, `B32` or `B64`, which gives the old value. Others are loops round `CompareSwap`.
    Atomic {
        Add, And, Or, Xor, MinS, MinU, MaxS, MaxU,
        /// `old >= value ? 0 : old + 1`
        Increment,
        /// `old == 0 || old > value ? value : old - 1`
        Decrement,
        Swap,
        /// Takes the expected value, then the new one.
        CompareSwap,
        /// `f16`, `f32` or `f64` by width, to nearest even. An `f16` or `f32` NaN is canonical, and an `f64` sum
        /// is a NaN that was there, made quiet, before one that is added.
        AddFloat,
        /// The sum that global memory makes. An `f32` one flushes subnormal inputs and results to zero. An `f64` one is
        /// a NaN that is added, unchanged, before one that was there.
        AddFloatFlush,
    }
}
