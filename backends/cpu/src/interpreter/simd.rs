//! The few operations on lane vectors that compilers do not vectorise well by themselves: those between lanes and mask
//! bits.
//!
//! Each has a portable form, and one in AVX2 for lanes of 32 and 64 bits. `WIDE` may be true only on a CPU that has
//! that.

use understudy_backend::lanes::Lane;
use understudy_ir::LANES;

/// As the shift of [`is_ramp`], this asks whether all values are the same.
pub const ALL_EQUAL: u32 = u64::BITS;

/// Sets each lane of `to` to that of `yes` if it is in `mask`, and else to that of `no`, which may be `to` itself.
///
/// # Safety
/// All three must be lane vectors, and the CPU must suit `WIDE`.
#[inline(always)]
pub unsafe fn select<const WIDE: bool, T: Lane>(to: *mut T, mask: u32, yes: *const T, no: *const T) {
    // SAFETY: each pointer has `LANES` values, and AVX2 is used only under `WIDE`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if WIDE && size_of::<T>() >= 4 {
            return avx2::select(to, mask, yes, no);
        }
        for lane in 0..LANES {
            *to.add(lane) = std::hint::select_unpredictable(mask >> lane & 1 != 0, *yes.add(lane), *no.add(lane));
        }
    }
}

/// The lanes that have all bits set. The others must have none.
///
/// # Safety
/// The CPU must suit `WIDE`.
#[inline(always)]
pub unsafe fn to_mask<const WIDE: bool, T: Lane>(lanes: &[T; LANES]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if WIDE && size_of::<T>() >= 4 {
        // SAFETY: `WIDE` means that the CPU has AVX2.
        return unsafe { avx2::to_mask(lanes) };
    }
    (0..LANES).fold(0, |mask, lane| mask | (lanes[lane].bits() as u32 & 1) << lane)
}

/// Whether each value is `1 << shift` more than the last, with wrapping. There must be a multiple of eight.
///
/// # Safety
/// The CPU must suit `WIDE`.
#[inline(always)]
pub unsafe fn is_ramp<const WIDE: bool, T: Lane>(values: &[T], shift: u32) -> bool {
    #[cfg(target_arch = "x86_64")]
    if WIDE && size_of::<T>() >= 4 {
        // SAFETY: `WIDE` means that the CPU has AVX2.
        return unsafe { avx2::is_ramp(values, shift) };
    }
    let step = 1u64.checked_shl(shift).unwrap_or(0);
    values.windows(2).all(|pair| pair[1] == T::from_bits(pair[0].bits().wrapping_add(step)))
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use understudy_backend::lanes::Lane;
    use understudy_ir::LANES;

    const fn per_register<T>() -> usize {
        size_of::<__m256i>() / size_of::<T>()
    }

    /// Each lane's number, counting from `first`.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn numbers<T>(first: usize) -> __m256i {
        match size_of::<T>() {
            4 => _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(first as i32)),
            _ => _mm256_add_epi64(_mm256_setr_epi64x(0, 1, 2, 3), _mm256_set1_epi64x(first as i64)),
        }
    }

    /// A blend and a plain store. The compiler would make a masked store, which is very slow on AMD's processors.
    #[inline]
    #[target_feature(enable = "avx2")]
    pub unsafe fn select<T>(to: *mut T, mask: u32, yes: *const T, no: *const T) {
        for register in 0..LANES / per_register::<T>() {
            let first = register * per_register::<T>();
            // Brings each lane's bit to the top of its words.
            let counts = match size_of::<T>() {
                4 => _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
                _ => _mm256_setr_epi32(31, 31, 30, 30, 29, 29, 28, 28),
            };
            let counts = _mm256_sub_epi32(counts, _mm256_set1_epi32(first as i32));
            let chosen = _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_set1_epi32(mask as i32), counts));
            // SAFETY: each pointer has `LANES` values, of which these are a register's worth.
            unsafe {
                let yes = _mm256_loadu_ps(yes.add(first).cast());
                let no = _mm256_loadu_ps(no.add(first).cast());
                _mm256_storeu_ps(to.add(first).cast(), _mm256_blendv_ps(no, yes, chosen));
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn to_mask<T>(lanes: &[T; LANES]) -> u32 {
        let mut mask = 0;
        for register in 0..LANES / per_register::<T>() {
            let first = register * per_register::<T>();
            // SAFETY: the array has a register's worth from there.
            let part = unsafe { _mm256_loadu_ps(lanes[first..].as_ptr().cast()) };
            let bits = match size_of::<T>() {
                4 => _mm256_movemask_ps(part),
                _ => _mm256_movemask_pd(_mm256_castps_pd(part)),
            };
            mask |= (bits as u32) << first;
        }
        mask
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub fn is_ramp<T: Lane>(values: &[T], shift: u32) -> bool {
        let start = values[0].bits();
        let shift = _mm_cvtsi32_si128(shift as i32);
        let mut wrong_bits = _mm256_setzero_si256();
        for register in 0..values.len() / per_register::<T>() {
            let first = register * per_register::<T>();
            let wanted = match size_of::<T>() {
                4 => _mm256_add_epi32(_mm256_set1_epi32(start as i32), _mm256_sll_epi32(numbers::<T>(first), shift)),
                _ => _mm256_add_epi64(_mm256_set1_epi64x(start as i64), _mm256_sll_epi64(numbers::<T>(first), shift)),
            };
            // SAFETY: the slice has a register's worth from there.
            let found = unsafe { _mm256_loadu_si256(values[first..].as_ptr().cast()) };
            wrong_bits = _mm256_or_si256(wrong_bits, _mm256_xor_si256(found, wanted));
        }
        _mm256_testz_si256(wrong_bits, wrong_bits) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<const WIDE: bool, T: Lane>() {
        let vector =
            |at: &dyn Fn(u64) -> u64| -> [T; LANES] { std::array::from_fn(|lane| T::from_bits(at(lane as u64))) };
        // SAFETY: these are whole vectors, and the test asks for `WIDE` only where the CPU has it.
        unsafe {
            for mask in (0..LANES).map(|lane| 1 << lane).chain([0, u32::MAX, 0x9e37_79b9]) {
                let mut lanes = vector(&|_| 0);
                let at = lanes.as_mut_ptr();
                select::<WIDE, T>(at, mask, vector(&|_| u64::MAX).as_ptr(), at);
                assert!(lanes == vector(&|lane| (u64::from(mask) >> lane & 1).wrapping_neg()));
                assert_eq!(to_mask::<WIDE, T>(&lanes), mask);
            }
            for (shift, step) in [(0, 1), (2, 4), (ALL_EQUAL, 0)] {
                let ramp = |lane: u64| (lane * step).wrapping_sub(9);
                assert!(is_ramp::<WIDE, T>(&vector(&ramp), shift) && !is_ramp::<WIDE, T>(&vector(&ramp), 1));
                for odd in 0..LANES as u64 {
                    let spoilt = vector(&|lane| ramp(lane) ^ u64::from(lane == odd) << (T::TYPE.bits() - 1));
                    assert!(!is_ramp::<WIDE, T>(&spoilt, shift));
                }
            }
        }
    }

    #[test]
    fn both_forms_are_right_in_every_lane() {
        check::<false, u8>();
        check::<false, u32>();
        check::<false, u64>();
        if understudy_client::host_target().is_some() {
            check::<true, u16>();
            check::<true, u32>();
            check::<true, u64>();
        }
    }
}
