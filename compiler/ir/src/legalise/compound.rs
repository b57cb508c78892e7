//! The floating-point operations that legalisation expands, as plain data.

use crate::{Float, FloatMode, Type};
use serde::{Deserialize, Serialize};

/// A floating-point operation that stays whole until FMA contraction and NaN canonicalisation have seen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compound {
    Approximate {
        function: Approximate,
        /// PTX's `.ftz`.
        flush: bool,
    },
    /// An operation on the `f16` or `bf16` in a `B16`, or on each of the two in a `B32`. It rounds to nearest.
    Narrow(Float, Format, FloatMode),
    /// `cvt` between two different formats.
    Convert { from: Format, to: Format, mode: FloatMode },
    /// Turns a subnormal `f32` into a zero of the same sign.
    Flush,
    /// Clamps an `f32` or `f64` to between +0 and 1. NaN gives +0.
    Saturate,
}

/// An approximate function of `f32`. The two reciprocals take an `f64` too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Approximate {
    /// `rcp.approx`
    Reciprocal,
    /// `rsqrt.approx`
    ReciprocalRoot,
    /// `sqrt.approx`. It is computed exactly, which is no slower on a CPU.
    Root,
    /// `div.full`, also computed exactly.
    Quotient,
    /// `div.approx` without `.ftz`: a product with the reciprocal, which is zero for the largest divisors.
    FastQuotient,
    Exp2,
    Log2,
    Sin,
    Cos,
    Tanh,
}

impl Approximate {
    /// Whether a subnormal operand gives the same result as zero.
    pub(super) fn ignores_subnormals(self) -> bool {
        matches!(self, Approximate::Exp2 | Approximate::Sin | Approximate::Cos)
    }
}

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    F16,
    BF16,
    F32,
    F64,
}

impl Format {
    /// The IR type that holds one number.
    pub fn ty(self) -> Type {
        match self {
            Format::F16 | Format::BF16 => Type::B16,
            Format::F32 => Type::B32,
            Format::F64 => Type::B64,
        }
    }

    /// Whether it is one of the 16-bit formats.
    pub fn is_narrow(self) -> bool {
        self.ty() == Type::B16
    }

    pub fn fraction_bits(self) -> u64 {
        match self {
            Format::F16 => 10,
            Format::BF16 => 7,
            Format::F32 => 23,
            Format::F64 => 52,
        }
    }

    /// Every bit but the sign. In all formats but `f64`, this is also the NaN that the hardware makes.
    pub fn magnitude(self) -> u64 {
        self.ty().ones() >> 1
    }

    /// The bits of +∞, which are also the mask of the exponent field.
    pub fn infinity(self) -> u64 {
        self.magnitude() >> self.fraction_bits() << self.fraction_bits()
    }

    /// The bits of 1.0: every bit of the exponent field but its highest.
    pub fn one(self) -> u64 {
        (self.infinity() >> 1) & self.infinity()
    }
}
