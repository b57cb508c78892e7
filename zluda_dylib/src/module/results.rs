//! Results that modules and libraries write in the same way.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::handle::Object;
use zluda_api::{Live, Result, require};

use crate::from_cuda::write_array;

/// Writes the handles of the first `capacity` of `count` kernels.
///
/// # Safety
/// `out` is null or has room for `capacity` handles.
pub unsafe fn enumerate<T: Object>(
    out: *mut T::Handle,
    capacity: u32,
    count: usize,
    at: impl Fn(usize) -> Result<Live<T>>,
) -> Result {
    require(!out.is_null(), "there is no room for the handles")?;
    let handles = (0..count.min(capacity as usize)).map(|index| Ok(at(index)?.handle()));
    // SAFETY: there are at most `capacity` handles, and `out` has room for that many.
    unsafe { write_array(out, &handles.collect::<Result<Vec<_>>>()?) }
}

/// Writes a variable's address and size, of which the program may decline one.
pub fn write_variable(address: Option<Out<CUdeviceptr>>, size: Option<Out<usize>>, variable: (u64, u64)) -> Result {
    require(address.is_some() || size.is_some(), "both results are declined")?;
    let (start, bytes) = variable;
    write_optional(&address, start);
    write_optional(&size, bytes as usize);
    Ok(())
}
