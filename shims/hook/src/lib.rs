//! Gives a Windows program our driver however it asks for NVIDIA's, and does the same for each process that it starts.
//!
//! A new process gets the driver and this DLL put first among its imports, before any of its code has run. Windows then
//! answers every request for `nvcuda.dll` by name with the one that is loaded, and only a request by path needs our
//! help. `understudy run` just loads this DLL into itself, and starts the program as any parent would.

#![cfg(windows)]

mod children;
mod files;
mod libraries;

use std::ffi::c_void;

use understudy_options::message::say;
use understudy_windows::{DRIVER, Module};

use files::{FILES, Files};

const PROCESS_ATTACH: u32 = 1;

/// Detours imports a DLL by its first export, so there must be one.
#[unsafe(no_mangle)]
extern "system" fn understudy_hook() {}

#[unsafe(no_mangle)]
extern "system" fn DllMain(_: *mut c_void, reason: u32, _: *mut c_void) -> i32 {
    if reason == PROCESS_ATTACH
        && let Err(why) = start()
    {
        say(why);
        return false.into();
    }
    true.into()
}

fn start() -> Result<(), String> {
    let own = Module::own().ok_or("the hook cannot find its own file")?.file();
    let driver = own.with_file_name(DRIVER);
    let imports = [understudy_windows::import_name(&driver)?, understudy_windows::import_name(&own)?];
    FILES.get_or_init(|| Files { driver: understudy_windows::wide(driver), imports });
    // SAFETY: a process that is starting has one thread, and so has the command. The first call gives the program's
    // headers their own imports back, if they were changed.
    unsafe {
        detours_sys2::DetourRestoreAfterWith();
        libraries::attach().and_then(|()| children::attach())
    }
    .map_err(|error| format!("the system's loader cannot be hooked: {error}"))
}
