//! The name and the parameters' sizes behind each kernel's handle.
//!
//! Names are recorded when the program looks a kernel up, so that a launch which fails has one too. The driver is asked
//! only about a handle that it has accepted, since NVIDIA's crashes on a bad one. A [`KernelInfo`] is never freed,
//! since work that is pending keeps its name after its module is unloaded.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_options::message::demangle;

use crate::driver::{DRIVER, output_of};
use crate::per_process::{PerProcess, lock};
use crate::trace::escape::escaped;

/// Bounds the search for the last parameter, on a driver too old to give their number.
const MAX_PARAMETERS: usize = u16::MAX as usize;

pub struct KernelInfo {
    symbol: String,
    name: OnceLock<String>,
    /// Whether the handle is a `CUkernel` rather than a `CUfunction`.
    is_of_library: bool,
    /// The context that it was last loaded in.
    loaded_in: AtomicUsize,
    parameter_sizes: OnceLock<Vec<usize>>,
}

static KERNELS: PerProcess<Mutex<FxHashMap<u64, &'static KernelInfo>>> = PerProcess::new(Mutex::default);

impl KernelInfo {
    /// Demangled, and escaped for use between quotes.
    pub fn name(&self) -> &str {
        self.name.get_or_init(|| escaped(&demangle(&self.symbol)))
    }

    /// Known from the first launch that succeeds.
    pub fn parameter_sizes(&self) -> Option<&[usize]> {
        self.parameter_sizes.get().map(Vec::as_slice)
    }

    /// Has the driver load a library's kernel now, so that loading is not counted as running.
    ///
    /// # Safety
    /// `handle` is this kernel's, and is alive.
    pub unsafe fn load(&self, handle: u64, context: CUcontext) {
        if self.is_of_library && self.loaded_in.load(Ordering::Relaxed) != context.0 {
            self.loaded_in.store(context.0, Ordering::Relaxed);
            let mut function = CUfunction::NULL;
            // SAFETY: the handle is a live `CUkernel`, and the output is a local.
            unsafe { (DRIVER.cuKernelGetFunction)(&mut function, CUkernel(handle as usize)) };
        }
    }

    /// # Safety
    /// `handle` is this kernel's, and is alive.
    unsafe fn query_parameter_sizes(&self, handle: usize) -> Vec<usize> {
        // SAFETY: the handle is alive and of the type that `is_of_library` says, and the output is a local.
        let count = output_of(|count| unsafe {
            if self.is_of_library {
                (DRIVER.cuKernelGetParamCount)(CUkernel(handle), count)
            } else {
                (DRIVER.cuFuncGetParamCount)(CUfunction(handle), count)
            }
        });
        let size_of_parameter = |index| {
            let mut offset = 0;
            // SAFETY: the handle is alive and of the type that `is_of_library` says, and the outputs are locals.
            output_of(|size| unsafe {
                if self.is_of_library {
                    (DRIVER.cuKernelGetParamInfo)(CUkernel(handle), index, &mut offset, size)
                } else {
                    (DRIVER.cuFuncGetParamInfo)(CUfunction(handle), index, &mut offset, size)
                }
            })
        };
        // An older driver has no count, and tells the end by an error.
        (0..count.unwrap_or(MAX_PARAMETERS)).map_while(size_of_parameter).collect()
    }
}

pub fn find(handle: u64) -> Option<&'static KernelInfo> {
    lock(&KERNELS).get(&handle).copied()
}

fn add(handle: u64, symbol: String, is_of_library: bool) -> &'static KernelInfo {
    if let Some(known) = find(handle)
        && known.symbol == symbol
        && known.is_of_library == is_of_library
    {
        return known;
    }
    let kernel = Box::leak(Box::new(KernelInfo {
        symbol,
        name: OnceLock::new(),
        is_of_library,
        loaded_in: AtomicUsize::new(0),
        parameter_sizes: OnceLock::new(),
    }));
    lock(&KERNELS).insert(handle, kernel);
    kernel
}

/// # Safety
/// `text` is null or a C string.
unsafe fn copy_string(text: *const c_char) -> Option<String> {
    // SAFETY: it is not null, and so a C string.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// Records the result of a look-up by name.
///
/// # Safety
/// `name` is null or a C string.
pub unsafe fn on_lookup(handle: u64, name: *const c_char, is_of_library: bool) {
    // SAFETY: `name` is null or a C string.
    if let Some(symbol) = unsafe { copy_string(name) } {
        add(handle, symbol, is_of_library);
    }
}

/// Gives a `CUfunction` the name of the `CUkernel` that it was obtained from.
pub fn on_function_of_kernel(kernel: u64, function: u64) {
    if let Some(kernel) = find(kernel) {
        add(function, kernel.symbol.clone(), false);
    }
}

/// Asks the driver for what is still unknown about the kernel of a launch. `known` is what [`find`] gave for it.
///
/// # Safety
/// The driver has just launched `handle`.
pub unsafe fn on_launch(handle: u64, known: Option<&'static KernelInfo>) -> &'static KernelInfo {
    // SAFETY: the handle is alive, since it has just been launched.
    unsafe {
        let kernel = known.unwrap_or_else(|| query_and_add(handle));
        kernel.parameter_sizes.get_or_init(|| kernel.query_parameter_sizes(handle as usize));
        kernel
    }
}

/// # Safety
/// `handle` is a live `CUfunction` or `CUkernel`.
unsafe fn query_and_add(handle: u64) -> &'static KernelInfo {
    let mut name = std::ptr::null();
    // SAFETY: the driver refuses a live handle of the other type. It leaves `name` null or gives a C string.
    let (symbol, is_of_library) = unsafe {
        if (DRIVER.cuFuncGetName)(&mut name, CUfunction(handle as usize)) == CUDA_SUCCESS {
            (copy_string(name), false)
        } else if (DRIVER.cuKernelGetName)(&mut name, CUkernel(handle as usize)) == CUDA_SUCCESS {
            (copy_string(name), true)
        } else {
            (None, false)
        }
    };
    add(handle, symbol.unwrap_or_else(|| format!("kernel {handle:#x}")), is_of_library)
}

/// Code has been unloaded, and the driver may give its handles to other kernels. Those that remain are asked for anew.
pub fn forget_all() {
    if let Some(kernels) = KERNELS.existing() {
        lock(kernels).clear();
    }
}
