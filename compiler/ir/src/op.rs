//! The IR's types and operations.
//!
//! A value has a width and no more, like a PTX `.b32` register: the operation says whether the bits are signed or a
//! float. Every operation is total, so a lane that is idle can compute on rubbish. [`crate::eval`] defines the pure ones.

use crate::expand::Compound;
use crate::{FunctionId, Intrinsic, Variable};
use serde::{Deserialize, Serialize};

/// Declares a plain enum with a list of its variants, from which the engines build their dispatch tables.
macro_rules! listed {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant),* }

        impl $name {
            /// Every variant, so that `ALL[x as usize] == x`.
            pub const ALL: &[$name] = &[$($name::$variant),*];
        }
    };
}

listed! {
    /// The width of a value. Floating-point operations read `B32` as `f32` and `B64` as `f64`.
    Type { B1, B8, B16, B32, B64 }
}

impl Type {
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        match self {
            Type::B1 => 1,
            Type::B8 => 8,
            Type::B16 => 16,
            Type::B32 => 32,
            Type::B64 => 64,
        }
    }

    /// The size in memory. A predicate is never stored as such, and counts as one byte.
    #[inline(always)]
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    pub fn with_bits(bits: u32) -> Option<Type> {
        Type::ALL.iter().copied().find(|ty| ty.bits() == bits)
    }

    /// The value with every bit set.
    #[inline(always)]
    pub const fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// Reads the low bits of `bits` as a signed number of this width.
    #[inline(always)]
    pub const fn signed(self, bits: u64) -> i64 {
        ((bits << (64 - self.bits())) as i64) >> (64 - self.bits())
    }
}

listed! {
    /// An integer operation on one value, giving the same type. Not for `B1`.
    Unary { CountOnes, LeadingZeros, ReverseBits }
}

listed! {
    /// An integer operation on two values of one type, giving that type. `B1` has only `And`, `Or` and `Xor`.
    Binary {
        Add, Sub, Mul,
        /// The upper half of the signed product.
        MulHighS,
        MulHighU,
        /// Division by zero gives all ones, as quotient and as remainder. `MIN / -1` wraps.
        DivS,
        DivU, RemS, RemU, And, Or, Xor,
        /// The count is unsigned, and one beyond the width acts as the width, as in PTX.
        Shl,
        ShrS, ShrU, MinS, MinU, MaxS, MaxU,
    }
}

listed! {
    /// A comparison of two integers of one type (not `B1`), giving `B1`.
    Compare { Eq, Ne, LtS, LeS, GtS, GeS, LtU, LeU, GtU, GeU }
}

impl Compare {
    /// The comparison that gives the same with the arguments swapped.
    pub const fn mirrored(self) -> Compare {
        use Compare::*;
        match self {
            Eq | Ne => self,
            LtS => GtS,
            LeS => GeS,
            GtS => LtS,
            GeS => LeS,
            LtU => GtU,
            LeU => GeU,
            GtU => LtU,
            GeU => LeU,
        }
    }
}

listed! {
    /// A comparison of two floats, giving `B1`. With a NaN, those ending in `U` and `Nan` are true and the others false.
    FloatCompare { Eq, Ne, Lt, Le, Gt, Ge, EqU, NeU, LtU, LeU, GtU, GeU, Number, Nan }
}

listed! {
    /// An IEEE 754 operation on `B32` or `B64`. Which NaN comes out is unspecified, except for `Neg` and `Abs`.
    Float {
        Add, Sub, Mul, Div, Fma, Sqrt,
        /// Ignores a single NaN, and orders -0 before +0.
        Min,
        Max,
        /// Changes only the sign bit, like `Abs`.
        Neg,
        Abs, Floor, Ceil, Trunc, RoundEven,
    }
}

impl Float {
    pub const fn arity(self) -> usize {
        match self {
            Float::Fma => 3,
            Float::Add | Float::Sub | Float::Mul | Float::Div | Float::Min | Float::Max => 2,
            _ => 1,
        }
    }
}

listed! {
    Rounding { Nearest, Zero, Down, Up }
}

/// How a [`Float`] operation rounds. The engines know only [`FloatMode::PLAIN`]; [`crate::expand`] removes the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FloatMode {
    pub rounding: Rounding,
    /// PTX's `.ftz`.
    pub flush: bool,
    /// The instruction named no rounding mode, so it may become part of an `fma`.
    pub fusable: bool,
}

impl FloatMode {
    pub const PLAIN: FloatMode = FloatMode { rounding: Rounding::Nearest, flush: false, fusable: false };
}

listed! {
    /// A conversion to the type of the instruction's result.
    Convert {
        /// To a wider type, from `B1` too.
        ZeroExtend,
        SignExtend,
        /// To a narrower type other than `B1`.
        Truncate,
        /// Between `B32` and `B64` in any pairing, to nearest even.
        SignedToFloat,
        UnsignedToFloat,
        /// Between `B32` and `B64` in any pairing, towards zero and saturating. NaN gives 0.
        FloatToSigned,
        FloatToUnsigned,
        /// Between `B32` and either `B64` or `B16` (IEEE half), to nearest even. Which NaN comes out is unspecified.
        FloatToFloat,
    }
}

listed! {
    Axis { X, Y, Z }
}

/// A value that the launch gives each thread. All are `B32`, except the bases.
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
    /// The address of the kernel's parameters, in [`Space::Constant`].
    ParameterBase,
    /// The address of a probed kernel's table of [`BoundsCache`](crate::instrument::BoundsCache)s.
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

listed! {
    /// Where an address points.
    Space {
        Generic,
        Global,
        /// Global memory that no thread writes during the launch.
        Constant,
        /// A `B32` offset from [`Special::SharedBase`].
        Shared,
        /// A `B32` offset from [`Special::LocalBase`].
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

/// An operation among the lanes of a warp. The first argument is the `B32` mask of the lanes that take part; it waits
/// for those of them that have not exited.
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
    /// A floating-point operation that [`crate::expand`] turns into primitives.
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
    /// Whether the results depend only on the arguments and the thread, so that it may be moved or repeated.
    pub fn is_pure(self) -> bool {
        use Op::*;
        matches!(
            self,
            Unary(_)
                | Binary(_)
                | Compare(_)
                | Float(..)
                | FloatCompare(_)
                | Compound(_)
                | Convert(_)
                | Select
                | Special(_)
                | Parameter(_)
                | GlobalAddress(_)
        )
    }

    /// Whether it must stay although nothing uses its results.
    pub fn has_effect(self) -> bool {
        match self {
            Op::Load(access) => access.order != Order::Weak,
            Op::ActiveMask | Op::Get(_) | Op::FrameBase | Op::StackTop => false,
            _ => !self.is_pure(),
        }
    }

    /// Whether it waits for other lanes of the warp only.
    pub fn is_collective(self) -> bool {
        matches!(self, Op::Warp(_)) || matches!(self, Op::Intrinsic(intrinsic) if intrinsic.is_collective())
    }

    /// The memory operand, whose address is the first argument.
    #[inline(always)]
    pub fn access(self) -> Option<Access> {
        match self {
            Op::Load(access) | Op::Store(access) | Op::Atomic(_, access) => Some(access),
            _ => None,
        }
    }
}
