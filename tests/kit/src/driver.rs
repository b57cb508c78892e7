//! Any `libcuda.so.1`, loaded by path, with a method for every row of the table of entry points.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use cuda_types::*;
use libloading::Library;

/// A loaded driver. Methods carry the exported names: `cuMemAlloc_v2` is today's and `cuMemAlloc` the 32-bit form.
pub struct Driver {
    library: Library,
    addresses: Box<Addresses>,
}

impl Driver {
    /// Loads the library at `path`, for good: a driver's threads outlive any handle to it.
    pub fn load(path: &Path) -> &'static Self {
        // SAFETY: a CUDA driver may be loaded at any time.
        let library = unsafe { Library::new(path) }.unwrap_or_else(|error| panic!("cannot load the driver: {error}"));
        Box::leak(Box::new(Self { library, addresses: Box::default() }))
    }

    /// Understudy's library, as built along with the running test. It has not been initialised.
    pub fn ours() -> &'static Self {
        static OURS: LazyLock<&Driver> = LazyLock::new(|| Driver::load(&crate::library()));
        *OURS
    }

    /// The address of an exported symbol.
    pub fn address(&self, symbol: &str) -> Option<usize> {
        // SAFETY: the address is only read as a number.
        unsafe { self.library.get::<*const c_void>(symbol.as_bytes()) }.ok().map(|address| *address as usize)
    }

    /// Initialises the driver and makes device 0's primary context current on this thread.
    pub fn enter(&self) -> CUcontext {
        let mut context = CUcontext::NULL;
        // SAFETY: the only pointer is to a live local.
        unsafe {
            check(self.cuInit(0));
            check(self.cuDevicePrimaryCtxRetain(&mut context, 0));
            check(self.cuCtxSetCurrent(context));
        }
        context
    }

    /// A line that says where recorded answers come from. Panics unless this is NVIDIA's driver, initialised.
    pub fn hardware(&self) -> String {
        let mut name = [0u8; 256];
        let mut version = 0;
        // SAFETY: both results are live locals, and the name's room is passed with it.
        unsafe {
            check(self.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, 0));
            check(self.cuDriverGetVersion(&mut version));
        }
        let name = std::ffi::CStr::from_bytes_until_nul(&name).expect("the name ends").to_string_lossy();
        assert!(name.starts_with("NVIDIA"), "answers are recorded on NVIDIA's hardware, not on {name}");
        format!("Recorded on {name}, with a driver for CUDA {}.{}", version / 1000, version % 1000 / 10)
    }

    fn find(&self, cache: &OnceLock<usize>, symbol: &str) -> usize {
        *cache.get_or_init(|| self.address(symbol).unwrap_or_else(|| panic!("the driver does not export {symbol}")))
    }
}

/// Panics unless the call succeeded.
#[track_caller]
pub fn check(result: CUresult) {
    assert_eq!(result, CUDA_SUCCESS);
}

macro_rules! methods {
    ($($symbol:ident $columns:tt ($($parameter:ident: $ty:ty),*);)*) => {
        #[derive(Default)]
        struct Addresses { $($symbol: OnceLock<usize>),* }

        impl Driver {$(
            /// # Safety
            /// Each pointer must be valid for what the CUDA driver API does with it.
            #[inline]
            pub unsafe fn $symbol(&self, $($parameter: $ty),*) -> CUresult {
                let address = self.find(&self.addresses.$symbol, stringify!($symbol));
                // SAFETY: the table gives the symbol's signature, and this method's contract makes its pointers valid.
                unsafe {
                    std::mem::transmute::<usize, unsafe extern "system" fn($($ty),*) -> CUresult>(address)($($parameter),*)
                }
            }
        )*}
    };
}

entry_points!(methods);
