//! Output parameters.

use std::ptr::NonNull;

use crate::ApiError;

/// A non-null pointer to the caller's room for a result. That room may be uninitialised, and need not be aligned.
///
/// `Option<Out<T>>` has the ABI of `*mut T`, so an `unsafe extern` function can take one directly. Its caller then
/// makes the promise of [`Out::new`].
#[repr(transparent)]
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is null, or writable for as long as the result is kept.
    #[inline]
    pub unsafe fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    #[inline]
    pub fn write(&self, value: T) {
        // SAFETY: an `Out` is made only from a pointer that stays writable for as long as it lives.
        unsafe { self.0.write_unaligned(value) }
    }

    /// Writes a call's last result and reports success.
    #[inline]
    pub fn put<E>(self, value: T) -> Result<(), E> {
        self.write(value);
        Ok(())
    }

    /// For a parameter that is an input too, or the start of an array.
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// Writes a result that the caller may decline with a null pointer.
#[inline]
pub fn write_optional<T>(out: &Option<Out<T>>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// Writes a result for which a null pointer is an error.
#[inline]
pub fn write_required<T, E: ApiError>(out: &Option<Out<T>>, value: T) -> Result<(), E> {
    out.as_ref().ok_or_else(E::null_pointer)?.write(value);
    Ok(())
}
