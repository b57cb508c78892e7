//! Accesses at a kernel's addresses, which fail where an ordinary access would crash.
//!
//! The compiler cannot see into them, so they are never dropped, merged or split, and they may race with other threads.
//! An aligned value of up to eight bytes moves in one piece. None needs alignment unless it says so.

use std::mem::MaybeUninit;

use super::fixups::BadAddress;
use super::processor;
pub use super::processor::{can_swap_128, compare_and_swap, compare_and_swap_128, fetch_add, load_128, store_128};

/// Sixteen bytes that move in one piece: the low half, then the high one.
pub type Bits128 = [u64; 2];

/// A type for which any bytes are a value.
///
/// # Safety
/// That must be so.
pub unsafe trait AnyBits: Copy {}

macro_rules! impl_any_bits {
    ($($int:ty),*) => {$(
        // SAFETY: every pattern of bits is an integer.
        unsafe impl AnyBits for $int {}
    )*};
}

impl_any_bits!(u8, u16, u32, u64);

// SAFETY: an array has no bytes but those of its elements.
unsafe impl<T: AnyBits, const N: usize> AnyBits for [T; N] {}

/// The most bytes that one [`copy`] moves: a lane vector of the widest type.
const MAX_BYTES: usize = 256;

/// Copies a value of 1, 2, 4 or 8 bytes, or of a multiple of 16. If it fails, a part may have been written.
///
/// # Safety
/// Whatever is mapped at `to` must be the caller's to overwrite. `WIDE` picks AVX on x86-64, which the CPU must then
/// have.
#[inline(always)]
pub unsafe fn copy<const WIDE: bool, T>(to: *mut T, from: *const T) -> Result<(), BadAddress> {
    const {
        let bytes = size_of::<T>();
        assert!(matches!(bytes, 1 | 2 | 4 | 8) || (bytes > 0 && bytes.is_multiple_of(16) && bytes <= MAX_BYTES));
    }
    // SAFETY: the size has just been checked, and the other conditions are this function's own.
    unsafe { processor::copy::<WIDE, T>(to, from) }
}

/// Reading cannot harm the process, so any address will do.
#[inline(always)]
pub fn load<T: AnyBits>(address: u64) -> Result<T, BadAddress> {
    let mut value = MaybeUninit::uninit();
    // SAFETY: the target is a local, which a copy that succeeds fills with bytes that are valid for `T`.
    unsafe {
        copy::<false, T>(value.as_mut_ptr(), address as *const T)?;
        Ok(value.assume_init())
    }
}

/// Like [`load`], for a value that is wanted in memory.
#[inline(always)]
pub fn load_into<T: AnyBits>(to: &mut T, address: u64) -> Result<(), BadAddress> {
    // SAFETY: the target is borrowed mutably, and is a valid `T` whichever of its bytes change.
    unsafe { copy::<false, T>(to, address as *const T) }
}

/// # Safety
/// Whatever is mapped at `address` must be the caller's to overwrite.
#[inline(always)]
pub unsafe fn store<T: AnyBits>(address: u64, value: T) -> Result<(), BadAddress> {
    // SAFETY: the target may be overwritten, and AVX is not used.
    unsafe { copy::<false, T>(address as *mut T, &value) }
}
