//! The driver's life in a process: `cuInit`, `fork` and exit.
//!
//! Nothing happens when the library is loaded. The child of a `fork` has none of our threads and may have inherited
//! held locks, so all its calls are refused, as NVIDIA's driver does. Once exit has begun, calls are refused too: the
//! runtime's own clean-up would otherwise wait for kernels that nobody wants any more.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use understudy_backend::Backend;
use understudy_options::message::{Escaped, say};
use understudy_options::{Bytes, Options, launch_counter, nvidia};
use zluda_api::device::Slot;
use zluda_api::launch_counter::{CounterFile, LaunchCounter};
use zluda_api::{Driver, Error, Result, require};

use crate::sys;

/// A failure to start is final.
static DRIVER: OnceLock<Result<&'static Driver>> = OnceLock::new();

/// Whether NVIDIA's runtime has started on us.
pub static HAS_RUNTIME: AtomicBool = AtomicBool::new(false);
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

/// `cuInit`.
pub fn initialise(flags: u32) -> Result {
    check_phase()?;
    require(flags == 0, "cuInit takes no flags")?;
    DRIVER.get_or_init(start).clone().map(drop)
}

fn start() -> Result<&'static Driver> {
    extern "C" fn forked() {
        FORKED.store(true, Ordering::Relaxed);
    }
    extern "C" fn exiting() {
        EXITING.store(true, Ordering::Relaxed);
    }

    let options = Options::from_env().map_err(|error| Error::invalid_value(error.to_string()).user_visible())?;
    let nvidia = nvidia::Variables::from_env();
    let options = Options { nvidia, ..options };
    let sanitizer = understudy_sanitizer::start(&options).map_err(|why| Error::invalid_value(why).user_visible())?;
    let (backend, slots) = open_backend(options)?;
    sys::load_compiler_shim();
    sys::on_fork_and_exit(forked, exiting);
    Driver::new(backend, |index| slots[index as usize], LaunchCounter::new(open_counter_files()), nvidia, sanitizer)
}

/// The file of each enclosing `run --require-gpu-use`.
pub fn open_counter_files() -> Vec<CounterFile> {
    let open = |path: PathBuf| {
        let complain = |error: &_| say(format_args!("cannot count kernels in {}: {error}", Escaped(path.display())));
        Some(CounterFile { launches: sys::map_counter(&path).inspect_err(complain).ok()?, path })
    };
    match std::env::var_os(launch_counter::VARIABLE) {
        Some(list) if !list.is_empty() => std::env::split_paths(&list).filter_map(open).collect(),
        _ => Vec::new(),
    }
}

/// The back end, and where each of its devices sits.
fn open_backend(options: Options) -> Result<(Arc<dyn Backend>, Vec<Slot>)> {
    match options.backend {
        // Only a copy of this library that stands in for NVIDIA's is started with that setting.
        understudy_options::Backend::Cpu | understudy_options::Backend::Nvidia => {
            let slots = match std::env::var_os("CUDA_VISIBLE_DEVICES") {
                Some(list) => Slot::visible(&list.to_string_lossy(), options.devices.get())?,
                None => (0..options.devices.get()).map(Slot).collect(),
            };
            let hidden = || Error::new(CUDA_ERROR_NO_DEVICE, "CUDA_VISIBLE_DEVICES hides every device");
            let devices = NonZeroU32::new(slots.len() as u32).ok_or_else(hidden)?;
            // Hiding a device gives the others none of its memory.
            let memory = Some(Bytes(understudy_cpu::describe(&options).memory_bytes));
            Ok((Arc::new(understudy_cpu::CpuBackend::new(&Options { devices, memory, ..options })?), slots))
        }
        understudy_options::Backend::Hip => {
            let backend = understudy_hip::HipBackend::new(&options)?;
            let slots = (0..backend.devices().len() as u32).map(Slot).collect();
            Ok((Arc::new(backend), slots))
        }
    }
}
