//! What several families of the memory entry points share.

use cuda_types::*;
use understudy_ffi::{ApiError, Out, write_optional};
use zluda_api::memory::pointer::AttributeValue;
use zluda_api::{Error, Result, Stream, require};

pub fn no_flags(flags: impl Into<u64>) -> Result {
    require(flags.into() == 0, "the call takes no flags")
}

/// Writes an attribute's value at its own width.
///
/// # Safety
/// `data` is null or has room for the value.
pub unsafe fn write_value(data: *mut c_void, value: AttributeValue) -> Result {
    require(!data.is_null(), "there is nowhere to put the value")?;
    // SAFETY: the pointer is not null, so it has room for the value.
    unsafe {
        match value {
            AttributeValue::U32(value) => data.cast::<u32>().write_unaligned(value),
            AttributeValue::U64(value) => data.cast::<u64>().write_unaligned(value),
        }
    }
    Ok(())
}

/// A required result, which is zero if the call fails.
#[inline]
pub fn cleared<T: Default>(out: Option<Out<T>>) -> Result<Out<T>> {
    write_optional(&out, T::default());
    out.ok_or_else(Error::null_pointer)
}

/// What every batch demands, of copies or of managed ranges.
pub fn check_batch(stream: &Stream, count: usize) -> Result {
    require(count != 0, "a batch cannot be empty")?;
    require(!stream.is_legacy(), "a batch cannot go in the legacy stream")
}
