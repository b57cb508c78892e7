//! `--backend nvidia`: every entry point is NVIDIA's own, with its own handles.
//!
//! Only `cuGetProcAddress` is ours, so that a function which is fetched passes the layers like one which is linked.
//! The export tables are NVIDIA's, untouched, because the runtime's handshake hashes their addresses.

use std::ffi::CStr;
use std::path::Path;
use std::sync::OnceLock;

use cuda_types::*;
use understudy_layers::Api;
use understudy_options::message::say_once;
use zluda_api::DRIVER_VERSION;

use crate::exports::EXPORTED;
use crate::proc_address::{forms, resolve, stream_of};
use crate::sys::nvidia;
pub use crate::sys::nvidia::stands_in_as;

static NVIDIA: OnceLock<Api> = OnceLock::new();
static WHY_NOT: OnceLock<String> = OnceLock::new();

/// Replaces our own driver in `api` with NVIDIA's. Without one, ours stays to let the runtime get as far as `cuInit`.
pub fn install(api: &mut Api, named: Option<&Path>) {
    match nvidia::driver(named) {
        Ok(library) => {
            let address = |entry: &EntryPoint| library.symbol(entry.symbol).unwrap_or(too_old as *mut c_void);
            // SAFETY: a driver's symbols have the table's signatures, and any of these suits a function of nothing.
            *api = *NVIDIA.get_or_init(|| unsafe { Api::from_addresses(address) });
            api.cuGetProcAddress = look_up;
            api.cuGetProcAddress_v2 = look_up_v2;
        }
        Err(reason) => {
            WHY_NOT.get_or_init(|| reason);
            api.cuInit = no_driver;
        }
    }
}

extern "system" fn no_driver(_flags: u32) -> CUresult {
    say_once(WHY_NOT.wait());
    CUDA_ERROR_NO_DEVICE
}

/// Stands for each function that NVIDIA's driver lacks.
extern "system" fn too_old() -> CUresult {
    CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER
}

/// The row for the function at `address`, which the driver gave for this look-up. A function that the table does not
/// have, or has only with an older signature, gets none.
fn row_of(name: &str, version: i32, flags: u64, address: *mut c_void) -> Option<usize> {
    let nvidia = NVIDIA.wait();
    let resolved = resolve(name, version.try_into().ok()?, stream_of(flags)).ok();
    let is_given = |&row: &usize| nvidia.address(row) == address;
    // The driver need not hand out the addresses that it exports.
    let is_known = |&row: &usize| version <= DRIVER_VERSION && nvidia.address(row) != too_old as *mut c_void;
    resolved.into_iter().chain(forms(name)).find(is_given).or(resolved.filter(is_known))
}

/// Puts our export in the place of the function that a look-up found.
unsafe fn intercept(result: CUresult, name: *const c_char, function: *mut *mut c_void, version: i32, flags: u64) {
    if result != CUDA_SUCCESS || name.is_null() {
        return;
    }
    // SAFETY: the driver has just read the name and written the result.
    let (name, function) = unsafe { (CStr::from_ptr(name).to_string_lossy(), function.as_mut()) };
    if let Some(function) = function.filter(|function| !function.is_null())
        && let Some(row) = row_of(&name, version, flags, *function)
    {
        *function = EXPORTED.address(row);
    }
}

unsafe extern "system" fn look_up(name: *const c_char, out: *mut *mut c_void, version: i32, flags: u64) -> CUresult {
    // SAFETY: the program's promise is passed on with its arguments.
    unsafe {
        let result = (NVIDIA.wait().cuGetProcAddress)(name, out, version, flags);
        intercept(result, name, out, version, flags);
        result
    }
}

unsafe extern "system" fn look_up_v2(
    name: *const c_char,
    out: *mut *mut c_void,
    version: i32,
    flags: u64,
    status: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    // SAFETY: the program's promise is passed on with its arguments.
    unsafe {
        let result = (NVIDIA.wait().cuGetProcAddress_v2)(name, out, version, flags, status);
        intercept(result, name, out, version, flags);
        result
    }
}
