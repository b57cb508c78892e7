//! The integer and floating-point operations, and the conversions between them.

use serde::{Deserialize, Serialize};

use super::listed::listed;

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

/// How a [`Float`] operation rounds. The engines know only [`FloatMode::PLAIN`]; legalisation removes the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FloatMode {
    pub rounding: Rounding,
    /// PTX's `.ftz`.
    pub flush: bool,
    /// The instruction named no rounding mode, so it may be contracted into an `fma`.
    pub contractible: bool,
}

impl FloatMode {
    pub const PLAIN: FloatMode = FloatMode { rounding: Rounding::Nearest, flush: false, contractible: false };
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
