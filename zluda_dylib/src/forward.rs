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
use crate::symbols::{forms, resolve, stream_of};
use crate::sys::nvidia;

static NVIDIA: OnceLock<Api> = OnceLock::new();
static LOAD_FAILURE: OnceLock<String> = OnceLock::new();

/// This library's `cuInit`, by which it is told from any other.
fn own_init() -> *mut c_void {
    EXPORTED.cuInit as *mut c_void
}

/// Whether this library is `file`, and another Understudy has loaded it in the place of NVIDIA's driver.
pub fn stands_in_as(file: &Path) -> bool {
    nvidia::stands_in_as(file, own_init())
}

/// Replaces our own driver in `api` with NVIDIA's. Without one, ours stays to let the runtime get as far as `cuInit`.
pub fn install(api: &mut Api, named: Option<&Path>) {
    match nvidia::driver(named, own_init()) {
        Ok(library) => {
            let address = |entry: &EntryPoint| library.symbol(entry.symbol).unwrap_or(too_old as *mut c_void);
            // SAFETY: a driver's symbols have the table's signatures, and `too_old` reads no arguments, so it suits
            // any.
            *api = *NVIDIA.get_or_init(|| unsafe { Api::from_addresses(address) });
            api.cuGetProcAddress = look_up;
            api.cuGetProcAddress_v2 = look_up_v2;
        }
        Err(reason) => {
            LOAD_FAILURE.get_or_init(|| reason);
            api.cuInit = no_driver;
        }
    }
}

extern "system" fn no_driver(_flags: u32) -> CUresult {
    say_once(LOAD_FAILURE.wait());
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
    let given = resolved.filter(is_given).or_else(|| forms(name).find(is_given));
    given.or(resolved.filter(is_known))
}

/// Puts our export in the place of the function that a look-up found.
///
/// # Safety
/// The arguments are those of a look-up that NVIDIA's driver has just answered with `result`.
unsafe fn intercept(result: CUresult, name: *const c_char, function: *mut *mut c_void, version: i32, flags: u64) {
    if result != CUDA_SUCCESS || name.is_null() {
        return;
    }
    // SAFETY: the driver has just read the name as a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    // SAFETY: the driver has just written the result there, unless the pointer is null.
    let function = unsafe { function.as_mut() };
    if let Some(function) = function.filter(|function| !function.is_null())
        && let Some(row) = row_of(&name, version, flags, *function)
    {
        *function = EXPORTED.address(row);
    }
}

unsafe extern "system" fn look_up(name: *const c_char, out: *mut *mut c_void, version: i32, flags: u64) -> CUresult {
    // SAFETY: NVIDIA's function has our signature and contract, and `intercept` is given what it was.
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
    // SAFETY: NVIDIA's function has our signature and contract, and `intercept` is given what it was.
    unsafe {
        let result = (NVIDIA.wait().cuGetProcAddress_v2)(name, out, version, flags, status);
        intercept(result, name, out, version, flags);
        result
    }
}
