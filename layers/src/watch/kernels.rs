//! The name behind each kernel's handle.
//!
//! Names are noted when the program looks a kernel up, so that a launch which fails has one too. The driver is asked
//! only about a handle that it has just accepted, since NVIDIA's crashes on a bad one. Entries are never freed, since
//! work that is pending keeps its name after its module is unloaded.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_options::message::demangle;

use super::values::Values;
use crate::DRIVER;
use crate::api::{ask, call};
use crate::per_process::{PerProcess, lock};
use crate::trace::line::escaped;

pub struct Kernel {
    symbol: String,
    name: OnceLock<String>,
    /// Whether the handle is a `CUkernel` rather than a `CUfunction`.
    is_of_library: bool,
    /// The context that it was last loaded in.
    loaded_in: AtomicUsize,
    /// Known from its first launch.
    pub parameter_sizes: OnceLock<Vec<usize>>,
}

static KERNELS: PerProcess<Mutex<FxHashMap<u64, &'static Kernel>>> = PerProcess::new(Mutex::default);

impl Kernel {
    /// Demangled, and escaped for use between quotes.
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| escaped(&demangle(&self.symbol)))
    }

    /// Has the driver load a library's kernel now, so that loading is not counted as running.
    pub fn load(&self, handle: u64, context: CUcontext) {
        if self.is_of_library && self.loaded_in.load(Ordering::Relaxed) != context.0 {
            self.loaded_in.store(context.0, Ordering::Relaxed);
            let _: Option<CUfunction> = ask!(cuKernelGetFunction(_, CUkernel(handle as usize)));
        }
    }

    fn ask_parameter_sizes(&self, handle: usize) -> Vec<usize> {
        let size = |index| {
            let (mut offset, mut size) = (0, 0);
            let result = match self.is_of_library {
                true => call!(DRIVER.cuKernelGetParamInfo(CUkernel(handle), index, &mut offset, &mut size)),
                false => call!(DRIVER.cuFuncGetParamInfo(CUfunction(handle), index, &mut offset, &mut size)),
            };
            (result == CUDA_SUCCESS).then_some(size)
        };
        // An older driver has no count, and tells the end by an error.
        let count = match self.is_of_library {
            true => ask!(cuKernelGetParamCount(CUkernel(handle), _)),
            false => ask!(cuFuncGetParamCount(CUfunction(handle), _)),
        };
        (0..count.unwrap_or(usize::from(u16::MAX))).map_while(size).collect()
    }
}

pub fn find(handle: u64) -> Option<&'static Kernel> {
    lock(&KERNELS).get(&handle).copied()
}

fn add(handle: u64, symbol: String, is_of_library: bool) -> &'static Kernel {
    let is_same = |known: &&Kernel| known.symbol == symbol && known.is_of_library == is_of_library;
    find(handle).filter(is_same).unwrap_or_else(|| {
        let (name, loaded_in, parameter_sizes) = Default::default();
        let kernel = &*Box::leak(Box::new(Kernel { symbol, name, is_of_library, loaded_in, parameter_sizes }));
        lock(&KERNELS).insert(handle, kernel);
        kernel
    })
}

/// Text that the driver has just read or given.
fn text(address: *const c_char) -> Option<String> {
    // SAFETY: so it is a C string.
    (!address.is_null()).then(|| unsafe { CStr::from_ptr(address) }.to_string_lossy().into_owned())
}

/// Notes the result of a look-up that has succeeded.
pub fn named(arguments: Values) {
    let from_kernel = || {
        let kernel = find(arguments.number("kernel")?)?;
        Some(add(arguments.number_at("pFunc", 0)?, kernel.symbol.clone(), false))
    };
    let by_name = |handle, is_of_library| {
        let symbol = text(arguments.number("name")? as _)?;
        Some(add(arguments.number_at(handle, 0)?, symbol, is_of_library))
    };
    by_name("hfunc", false).or_else(|| by_name("pKernel", true)).or_else(from_kernel);
}

/// Learns what is still unknown about the kernel of a launch that has succeeded.
pub fn launched(handle: u64, known: Option<&'static Kernel>) -> &'static Kernel {
    let asked = || {
        let of_function = ask!(cuFuncGetName(_, CUfunction(handle as usize))).map(|name| (name, false));
        let name = of_function.or_else(|| ask!(cuKernelGetName(_, CUkernel(handle as usize))).map(|name| (name, true)));
        let symbol = name.and_then(|(name, _)| text(name)).unwrap_or_else(|| format!("kernel {handle:#x}"));
        add(handle, symbol, name.is_some_and(|(_, is_of_library)| is_of_library))
    };
    let kernel = known.unwrap_or_else(asked);
    kernel.parameter_sizes.get_or_init(|| kernel.ask_parameter_sizes(handle as usize));
    kernel
}

/// Code has been unloaded, and the driver may give its handles to other kernels. Those that remain are asked for anew.
pub fn forget() {
    if let Some(kernels) = KERNELS.existing() {
        lock(kernels).clear();
    }
}
