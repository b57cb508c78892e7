//! How much of a device's memory is in use.
//!
//! Every process has devices of its own, so only the calling process can have used any, and only its driver knows.
//! The driver is asked if it is already running, and is left as it was found.

use std::ffi::CString;

use cuda_types::*;

use crate::{Device, sys};

/// The bytes that this process holds on `device`, or `None` if it has no context there.
pub fn used_bytes(device: &Device) -> Option<u64> {
    let driver = sys::loaded_driver()?;
    macro_rules! call {
        ($symbol:ident($($argument:expr => $ty:ty),*)) => {
            // SAFETY: the signatures are the API's, and every pointer is to a live local of the right type.
            unsafe {
                let name = stringify!($symbol).as_bytes();
                let function = driver.get::<unsafe extern "system" fn($($ty),*) -> CUresult>(name);
                function.is_ok_and(|function| function($($argument),*) == CUDA_SUCCESS).then_some(())
            }
        };
    }
    let in_current_context = || {
        let mut free = 0;
        let mut total = 0;
        call!(cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize))?;
        Some(total.saturating_sub(free) as u64)
    };

    let address = CString::new(device.bus_id()).ok()?;
    let mut ordinal = 0;
    call!(cuDeviceGetByPCIBusId(&mut ordinal => *mut CUdevice, address.as_ptr() => *const c_char))?;
    let mut current = 0;
    if call!(cuCtxGetDevice(&mut current => *mut CUdevice)).is_some() && current == ordinal {
        return in_current_context();
    }
    let mut flags = 0;
    let mut is_active = 0;
    call!(cuDevicePrimaryCtxGetState(ordinal => CUdevice, &mut flags => *mut u32, &mut is_active => *mut i32))?;
    if is_active == 0 {
        return None;
    }
    let mut context = CUcontext::NULL;
    call!(cuDevicePrimaryCtxRetain(&mut context => *mut CUcontext, ordinal => CUdevice))?;
    let used = call!(cuCtxPushCurrent_v2(context => CUcontext)).and_then(|()| {
        let used = in_current_context();
        call!(cuCtxPopCurrent_v2(&mut context => *mut CUcontext)).and(used)
    });
    call!(cuDevicePrimaryCtxRelease_v2(ordinal => CUdevice)).and(used)
}
