//! The types of values.

use super::listed::listed;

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
