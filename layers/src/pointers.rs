//! Reads and writes through the pointers that the program passes to an entry point.

use cuda_types::*;

/// A size, address or handle, in whichever width some form of an entry point has for it.
pub trait ToU64: Copy {
    fn to_u64(self) -> u64;
}

macro_rules! convertible {
    (numbers: $($number:ty),*; handles: $($handle:ty),*) => {
        $(impl ToU64 for $number {
            fn to_u64(self) -> u64 {
                self as u64
            }
        })*

        $(impl ToU64 for $handle {
            fn to_u64(self) -> u64 {
                self.0 as u64
            }
        })*
    };
}

convertible!(numbers: u32, u64, usize, *mut c_void; handles: CUstream, CUevent, CUgraphExec, CUarray, CUmipmappedArray);

/// # Safety
/// `pointer` is null or valid for reads.
pub unsafe fn read<T: Copy>(pointer: *const T) -> Option<T> {
    // SAFETY: `as_ref` tests for null, and any other pointer is valid for reads.
    unsafe { pointer.as_ref() }.copied()
}

/// What a call has written through an output parameter, or zero if the program passed null for it.
///
/// # Safety
/// `out` is null, or the call has succeeded and so written through it.
pub unsafe fn read_output(out: *mut impl ToU64) -> u64 {
    // SAFETY: memory that the driver has just written is valid for reads.
    unsafe { read(out) }.map_or(0, ToU64::to_u64)
}
