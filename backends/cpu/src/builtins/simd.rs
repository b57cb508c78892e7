//! SIMD vectors of eight lanes, on x86-64 CPUs that have AVX2, FMA and F16C.
//!
//! The library is built for every x86-64, so these instructions are found at run time. Only functions that are compiled
//! for them can make a vector, which therefore proves that the CPU has them. Left to itself, the compiler makes scalar
//! code of much of what the builtins do.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c")
}

/// Eight signed words, which wrap. A comparison gives all ones or zero in each, and `>>` shifts zeros in.
#[derive(Clone, Copy)]
pub struct Words(__m256i);

/// Eight `f32`.
#[derive(Clone, Copy)]
pub struct Floats(__m256);

/// Half of the lanes, as `f64`.
#[derive(Clone, Copy)]
pub struct Doubles(__m256d);

/// Declares functions of vectors. An argument named `self` makes a method.
macro_rules! functions {
    ($($(#[$doc:meta])* fn $name:ident $arguments:tt -> $result:ty $body:block)*) => {$(
        $(#[$doc])*
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c")]
        pub fn $name $arguments -> $result $body
    )*};
}

/// Each operator takes a vector or a number on its right.
macro_rules! operators {
    ($vector:ident, $number:ty, $splat:ident: $($name:ident $method:ident $instruction:ident),*) => {$(
        impl $name for $vector {
            type Output = $vector;
            #[inline(always)]
            fn $method(self, other: $vector) -> $vector {
                // SAFETY: a vector exists, so the CPU has the instruction.
                unsafe { $vector($instruction(self.0, other.0)) }
            }
        }

        impl $name<$number> for $vector {
            type Output = $vector;
            #[inline(always)]
            fn $method(self, other: $number) -> $vector {
                // SAFETY: a vector exists, so the CPU has both instructions.
                unsafe { $vector($instruction(self.0, $splat(other))) }
            }
        }
    )*};
}

operators!(Words, i32, _mm256_set1_epi32:
    Add add _mm256_add_epi32, Sub sub _mm256_sub_epi32, Mul mul _mm256_mullo_epi32,
    BitAnd bitand _mm256_and_si256, BitOr bitor _mm256_or_si256, BitXor bitxor _mm256_xor_si256,
    Shl shl _mm256_sllv_epi32, Shr shr _mm256_srlv_epi32);
operators!(Floats, f32, _mm256_set1_ps: Add add _mm256_add_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);
operators!(Doubles, f64, _mm256_set1_pd: Add add _mm256_add_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd);

impl Words {
    functions! {
        fn splat(word: i32) -> Words { Words(_mm256_set1_epi32(word)) }
        // SAFETY: both types are 32 bytes, any of which are valid.
        fn new(words: [u32; 8]) -> Words { Words(unsafe { transmute::<[u32; 8], __m256i>(words) }) }
        // SAFETY: any 32 bytes are eight valid words.
        fn array(self) -> [u32; 8] { unsafe { transmute::<__m256i, [u32; 8]>(self.0) } }
        fn lane_numbers() -> Words { Words::new([0, 1, 2, 3, 4, 5, 6, 7]) }

        fn equals(self, other: Words) -> Words { Words(_mm256_cmpeq_epi32(self.0, other.0)) }
        fn exceeds(self, other: Words) -> Words { Words(_mm256_cmpgt_epi32(self.0, other.0)) }
        fn is_positive(self) -> Words { self.exceeds(Words::splat(0)) }
        /// Whether it is from 0 to `last`.
        fn is_up_to(self, last: i32) -> Words { self.min_unsigned(last).equals(self) }
        /// Whether any is negative, as a true comparison is.
        fn any(self) -> bool { _mm256_movemask_ps(self.as_floats().0) != 0 }
        /// `self` is the result of a comparison.
        fn select(self, yes: Words, no: Words) -> Words { Words(_mm256_blendv_epi8(no.0, yes.0, self.0)) }
        /// Clears these bits.
        fn without(self, bits: Words) -> Words { Words(_mm256_andnot_si256(bits.0, self.0)) }

        fn min(self, other: Words) -> Words { Words(_mm256_min_epi32(self.0, other.0)) }
        fn max(self, other: Words) -> Words { Words(_mm256_max_epi32(self.0, other.0)) }
        fn at_least(self, least: i32) -> Words { self.max(Words::splat(least)) }
        fn min_unsigned(self, most: i32) -> Words { Words(_mm256_min_epu32(self.0, _mm256_set1_epi32(most))) }
        fn abs(self) -> Words { Words(_mm256_abs_epi32(self.0)) }
        /// Times -1, 0 or 1, by the sign of `of`.
        fn times_sign(self, of: Words) -> Words { Words(_mm256_sign_epi32(self.0, of.0)) }
        fn shift_signed(self, count: i32) -> Words { Words(_mm256_srav_epi32(self.0, _mm256_set1_epi32(count))) }
        /// The low `bits`, as a signed number.
        fn sign_extend(self, bits: i32) -> Words { (self << (32 - bits)).shift_signed(32 - bits) }

        /// This and the next two take each word as a pair of signed 16-bit numbers.
        fn add_pairs(self, other: Words) -> Words { Words(_mm256_add_epi16(self.0, other.0)) }
        fn max_pairs(self, other: Words) -> Words { Words(_mm256_max_epi16(self.0, other.0)) }
        fn dot_pairs(self, other: Words) -> Words { Words(_mm256_madd_epi16(self.0, other.0)) }

        /// Transposes the square of the four lower halves, and that of the upper halves.
        fn transpose(rows: [Words; 4]) -> [Words; 4] {
            let [a, b, c, d] = rows;
            let ab_low = _mm256_unpacklo_epi32(a.0, b.0);
            let ab_high = _mm256_unpackhi_epi32(a.0, b.0);
            let cd_low = _mm256_unpacklo_epi32(c.0, d.0);
            let cd_high = _mm256_unpackhi_epi32(c.0, d.0);
            [
                Words(_mm256_unpacklo_epi64(ab_low, cd_low)),
                Words(_mm256_unpackhi_epi64(ab_low, cd_low)),
                Words(_mm256_unpacklo_epi64(ab_high, cd_high)),
                Words(_mm256_unpackhi_epi64(ab_high, cd_high)),
            ]
        }
        /// The lower halves of both, then the upper halves.
        fn swap_halves(self, other: Words) -> [Words; 2] {
            [
                Words(_mm256_permute2x128_si256::<0x20>(self.0, other.0)),
                Words(_mm256_permute2x128_si256::<0x31>(self.0, other.0)),
            ]
        }

        fn as_floats(self) -> Floats { Floats(_mm256_castsi256_ps(self.0)) }
        fn to_floats(self) -> Floats { Floats(_mm256_cvtepi32_ps(self.0)) }
        /// The low 16 bits, read as `f16`.
        fn widen_half(self) -> Floats {
            let low = (self & 0xffff).0;
            Floats(_mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256::<1>(low))))
        }
    }
}

impl Floats {
    functions! {
        fn bits(self) -> Words { Words(_mm256_castps_si256(self.0)) }
        /// The bits without the sign, which are in the order of the magnitudes.
        fn magnitude(self) -> Words { self.bits() & i32::MAX }
        fn is_not_finite(self) -> Words { self.magnitude().exceeds(Words::splat(f32::MAX.to_bits() as i32)) }
        fn at_least(self, least: f32) -> Floats { Floats(_mm256_max_ps(self.0, _mm256_set1_ps(least))) }
        fn truncate(self) -> Words { Words(_mm256_cvttps_epi32(self.0)) }
        fn floor(self) -> Words { Floats(_mm256_floor_ps(self.0)).truncate() }
        /// The bits of the nearest `f16`.
        fn to_half(self) -> Words { Words(_mm256_cvtepu16_epi32(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))) }
        fn to_doubles(self) -> [Doubles; 2] {
            let low = _mm256_castps256_ps128(self.0);
            let high = _mm256_extractf128_ps::<1>(self.0);
            [Doubles(_mm256_cvtps_pd(low)), Doubles(_mm256_cvtps_pd(high))]
        }
        fn from_doubles(low: Doubles, high: Doubles) -> Floats {
            Floats(_mm256_set_m128(_mm256_cvtpd_ps(high.0), _mm256_cvtpd_ps(low.0)))
        }
    }
}

impl Doubles {
    functions! {
        fn splat(value: f64) -> Doubles { Doubles(_mm256_set1_pd(value)) }
        fn at_least(self, least: f64) -> Doubles { Doubles(_mm256_max_pd(self.0, _mm256_set1_pd(least))) }
        /// The power of two that the leading bit is worth.
        fn leading_bit(self) -> Doubles { Doubles(_mm256_and_pd(self.0, _mm256_set1_pd(f64::INFINITY))) }
        /// To a whole number, with ties away from zero.
        fn round(self) -> Doubles {
            let half = _mm256_or_pd(_mm256_and_pd(self.0, _mm256_set1_pd(-0.0)), _mm256_set1_pd(0.5));
            Doubles(_mm256_round_pd::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(_mm256_add_pd(self.0, half)))
        }
    }
}
