//! Turns raw C arguments into checked Rust values.
//!
//! | Raw | Checked | Refused with |
//! |---|---|---|
//! | any type | itself | |
//! | `*mut T` | `Out<T>` | `INVALID_VALUE` if null |
//! | `*const T`, `*mut T` | `&T`, `&mut T` | `INVALID_VALUE` if null or misaligned |
//! | `*const c_char` | `&CStr` | `INVALID_VALUE` if null |
//! | any of those pointers | `Option` of the above | |
//! | `CUdevice` | `&Device` | `INVALID_DEVICE` |
//! | `CUcontext` | `&Context` | what [`Context::find`] and [`Context::active`] give |
//! | `CUstream` | `StreamRef` | what [`zluda_api::Stream::resolve`] gives |
//! | other handles | `Live<T>`, by [`from_handle!`] | the kind's own code |
//!
//! Arguments are converted from left to right, before the method runs. A method that must fail in another order takes
//! the raw type or an `Option`.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::{ApiError, Out};
use zluda_api::{Context, Device, Error, Result, StreamRef, require};

use crate::ApiCall;

pub trait FromCuda<Raw>: Sized {
    /// # Safety
    /// A pointer that is not null must be valid for what `Self` allows, for as long as the call lasts.
    unsafe fn from_cuda(raw: Raw, call: ApiCall) -> Result<Self>;
}

impl<T> FromCuda<T> for T {
    #[inline]
    unsafe fn from_cuda(raw: T, _: ApiCall) -> Result<T> {
        Ok(raw)
    }
}

fn check_aligned<T>(pointer: *const T) -> Result {
    require(pointer.is_aligned(), "a pointer is misaligned")
}

/// Gives a pointer conversion in both its forms: `Option<$checked>`, and `$checked`, which refuses null.
macro_rules! pointer {
    ([$($generic:tt)*] $raw:ty => $checked:ty, |$pointer:ident| $optional:expr) => {
        impl<$($generic)*> FromCuda<$raw> for Option<$checked> {
            #[inline]
            unsafe fn from_cuda($pointer: $raw, _: ApiCall) -> Result<Self> {
                // SAFETY: a pointer that is not null is valid for the checked type during the call.
                unsafe { $optional }
            }
        }

        impl<$($generic)*> FromCuda<$raw> for $checked {
            #[inline]
            unsafe fn from_cuda(raw: $raw, call: ApiCall) -> Result<Self> {
                // SAFETY: a pointer that is not null is valid for `Self`, which is all that the optional form asks.
                unsafe { Option::<Self>::from_cuda(raw, call) }?.ok_or_else(Error::null_pointer)
            }
        }
    };
}

pointer!([T] *mut T => Out<T>, |raw| Ok(Out::new(raw)));
pointer!(['a, T] *const T => &'a T, |raw| check_aligned(raw).map(|()| raw.as_ref()));
pointer!(['a, T] *mut T => &'a T, |raw| check_aligned(raw).map(|()| raw.as_ref()));
pointer!(['a, T] *mut T => &'a mut T, |raw| check_aligned(raw).map(|()| raw.as_mut()));
pointer!(['a] *const c_char => &'a CStr, |raw| Ok((!raw.is_null()).then(|| CStr::from_ptr(raw))));

/// An array that the program gives as a pointer and a count. An empty one may be null.
///
/// # Safety
/// A pointer that is not null must lead to `count` values that stay as they are for `'a`.
pub unsafe fn slice<'a, T>(pointer: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array(pointer, count)?;
    // SAFETY: the pointer is aligned and not null, so it leads to `count` values that last for `'a`.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// Writes `values` to an array of the program's.
///
/// # Safety
/// A pointer that is not null must lead to room for all of them.
pub unsafe fn write_array<T: Copy>(pointer: *mut T, values: &[T]) -> Result {
    if !values.is_empty() {
        check_array(pointer, values.len())?;
        // SAFETY: the pointer is aligned and not null, so it leads to room for all the values.
        unsafe { pointer.copy_from(values.as_ptr(), values.len()) };
    }
    Ok(())
}

fn check_array<T>(pointer: *const T, count: usize) -> Result {
    require(!pointer.is_null(), "an array is null")?;
    require(std::alloc::Layout::array::<T>(count).is_ok(), "an array's length is absurd")?;
    check_aligned(pointer)
}

/// Writes as much of `text` as fits in `capacity` bytes with a NUL after it, and gives the length written.
///
/// # Safety
/// A pointer that is not null must lead to `capacity` writable bytes.
pub unsafe fn write_text(buffer: *mut c_char, capacity: usize, text: &str) -> Result<usize> {
    let Some(room) = capacity.checked_sub(1) else { return Ok(0) };
    let kept = &text.as_bytes()[..text.len().min(room)];
    // SAFETY: at most `capacity` bytes are written.
    unsafe { write_array(buffer.cast(), &[kept, &[0]].concat()) }?;
    Ok(kept.len())
}

impl FromCuda<CUdevice> for &'static Device {
    unsafe fn from_cuda(ordinal: CUdevice, call: ApiCall) -> Result<Self> {
        call.driver()?.device(ordinal)
    }
}

impl FromCuda<CUcontext> for &'static Context {
    unsafe fn from_cuda(handle: CUcontext, _: ApiCall) -> Result<Self> {
        Context::find(handle)?.active()
    }
}

impl FromCuda<CUstream> for StreamRef {
    #[inline]
    unsafe fn from_cuda(handle: CUstream, call: ApiCall) -> Result<Self> {
        call.stream(handle)
    }
}

/// `from_handle!(CUevent => Event)` lets methods take a `Live<Event>`. As in CUDA, that fails after a kernel's fault,
/// unless the list starts with `even after a fault:`.
macro_rules! from_handle {
    (even after a fault: $($handle:ty => $object:ty),+) => { $(from_handle!(@checking false, $handle => $object);)+ };
    (@checking $checks:literal, $handle:ty => $object:ty) => {
        impl $crate::FromCuda<$handle> for zluda_api::Live<$object> {
            #[inline]
            unsafe fn from_cuda(handle: $handle, call: $crate::ApiCall) -> zluda_api::Result<Self> {
                if $checks {
                    call.driver()?.check_fault()?;
                }
                zluda_api::LiveCheck::find(handle)
            }
        }
    };
    ($($handle:ty => $object:ty),+) => { $(from_handle!(@checking true, $handle => $object);)+ };
}
pub(crate) use from_handle;
