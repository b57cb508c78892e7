//! The driver's life in a process: `cuInit`, `fork` and exit.
//!
//! Nothing happens when the library is loaded. The child of a `fork` has none of our threads and may have inherited
//! held locks, so it is refused at the door, as NVIDIA's driver does. Once exit has begun, calls are refused too: the
//! runtime's own clean-up would otherwise wait for kernels that nobody wants any more.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use understudy_backend::Backend;
use understudy_options::Options;
use zluda_api::{DRIVER_VERSION, Driver, Error, Result, require};

use crate::{Call, Out, sys};

/// A failure to start is final.
static DRIVER: OnceLock<Result<&'static Driver>> = OnceLock::new();

static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn driver() -> Result<&'static Driver> {
    check_phase()?;
    match DRIVER.get() {
        Some(Ok(driver)) => Ok(driver),
        _ => Err(Error::new(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded")),
    }
}

#[inline]
pub fn check_not_forked() -> Result {
    let reason = "CUDA was initialised before this process was forked";
    if FORKED.load(Ordering::Relaxed) { Err(Error::new(CUDA_ERROR_NOT_INITIALIZED, reason)) } else { Ok(()) }
}

#[inline]
fn check_phase() -> Result {
    check_not_forked()?;
    if EXITING.load(Ordering::Relaxed) {
        Err(Error::new(CUDA_ERROR_DEINITIALIZED, "the process is exiting"))
    } else {
        Ok(())
    }
}

fn start() -> Result<&'static Driver> {
    extern "C" fn forked() {
        FORKED.store(true, Ordering::Relaxed);
    }
    extern "C" fn exiting() {
        EXITING.store(true, Ordering::Relaxed);
    }

    let mut options = Options::from_env().map_err(|error| Error::invalid_value(error.to_string()).loud())?;
    if let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
        let visible = NonZeroU32::new(count_visible(&list.to_string_lossy(), options.devices.get()));
        let hidden = || Error::new(CUDA_ERROR_NO_DEVICE, "CUDA_VISIBLE_DEVICES hides every device");
        options.devices = visible.ok_or_else(hidden)?;
    }
    sys::watch_process(forked, exiting);
    Driver::new(open_backend(&options)?)
}

fn open_backend(options: &Options) -> Result<Arc<dyn Backend>> {
    match options.backend {
        understudy_options::Backend::Cpu => {
            sys::load_compiler_shim();
            Ok(Arc::new(understudy_cpu::CpuBackend::new(options)?))
        }
    }
}

/// How many of `devices` identical devices a `CUDA_VISIBLE_DEVICES` list leaves. It ends at its first bad entry.
fn count_visible(list: &str, devices: u32) -> u32 {
    let is_device = |entry: &&str| entry.starts_with("GPU-") || entry.parse().is_ok_and(|index: u32| index < devices);
    let named: std::collections::BTreeSet<_> = list.split(',').map(str::trim).take_while(is_device).collect();
    devices.min(named.len() as u32)
}

impl Call {
    pub fn cuInit(self, flags: u32) -> Result {
        check_phase()?;
        require(flags == 0, "cuInit takes no flags")?;
        DRIVER.get_or_init(start).clone().map(drop)
    }

    pub fn cuDriverGetVersion(self, version: Out<i32>) -> Result {
        version.put(DRIVER_VERSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_visible_devices_ends_at_its_first_bad_entry() {
        let counts = ["", "-1", "0", "2, 0", "0,3,1", "1,x,0", "GPU-556e"].map(|list| count_visible(list, 3));
        assert_eq!(counts, [0, 0, 1, 2, 1, 1, 1]);
    }
}
