//! The driver library as a program sees it, with a context.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use cuda_types::*;
use libloading::Library;

/// Every launch is two blocks of three warps, which leaves half a wave of 64 empty.
pub const BLOCK: u32 = 96;
pub const THREADS: u32 = 2 * BLOCK;
pub const BYTES: usize = 4 * THREADS as usize;

pub struct Driver(pub Library);

/// Calls an entry point with arguments that must have exactly its types, and gives its code.
macro_rules! code {
    (@type $argument:expr) => { _ };
    ($cu:ident.$symbol:ident($($argument:expr),* $(,)?)) => {
        $cu.0.get::<unsafe extern "system" fn($(code!(@type $argument)),*) -> CUresult>(stringify!($symbol).as_bytes())?($($argument),*)
    };
}

/// The same, and returns from the caller if the call fails.
macro_rules! call {
    ($cu:ident.$symbol:ident $arguments:tt) => {
        match code!($cu.$symbol $arguments) {
            CUDA_SUCCESS => {}
            error => anyhow::bail!("{} gave {error:?}", stringify!($symbol)),
        }
    };
}

pub(super) use {call, code};

impl Driver {
    pub fn start(library: &Path) -> Result<Self> {
        let mut context = CUcontext::NULL;
        // SAFETY: our library does nothing when it is loaded or unloaded. The arguments have the API's types, and
        // `context` is a live local.
        unsafe {
            let cu = Self(Library::new(library).context("the library does not load")?);
            call!(cu.cuInit(0u32));
            call!(cu.cuCtxCreate_v2(&raw mut context, 0u32, 0i32));
            Ok(cu)
        }
    }

    pub fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the buffer has the length that is passed.
        unsafe { call!(self.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, 0i32)) };
        Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
    }

    pub fn has(&self, feature: CUdevice_attribute) -> Result<bool> {
        let mut value = 0i32;
        // SAFETY: the result goes to a live local of the API's type.
        unsafe { call!(self.cuDeviceGetAttribute(&raw mut value, feature, 0i32)) };
        Ok(value != 0)
    }

    /// A zeroed word for each thread.
    pub fn words(&self) -> Result<CUdeviceptr> {
        let mut words = 0;
        // SAFETY: the address goes to a live local, and the memset stays within the allocation.
        unsafe {
            call!(self.cuMemAlloc_v2(&raw mut words, BYTES));
            call!(self.cuMemsetD8_v2(words, 0u8, BYTES));
            call!(self.cuCtxSynchronize());
        }
        Ok(words)
    }

    /// Starts the kernel `test` of a module.
    ///
    /// # Safety
    /// It must take one address, and keep to a word for each thread there.
    pub unsafe fn launch(&self, ptx: String, mut words: CUdeviceptr, stream: CUstream) -> Result<()> {
        let ptx = CString::new(ptx)?;
        let mut module = CUmodule::NULL;
        let mut kernel = CUfunction::NULL;
        let parameters = &mut &raw mut words;
        let extra = null_mut::<c_void>();
        // SAFETY: the text ends with a NUL, the results go to live locals, and the kernel takes the one parameter.
        unsafe {
            call!(self.cuModuleLoadData(&raw mut module, ptx.as_ptr()));
            call!(self.cuModuleGetFunction(&raw mut kernel, module, c"test".as_ptr()));
            call!(self.cuLaunchKernel(
                kernel,
                THREADS / BLOCK,
                1u32,
                1u32,
                BLOCK,
                1u32,
                1u32,
                0u32,
                stream,
                &raw mut *parameters,
                extra
            ));
        }
        Ok(())
    }

    /// Waits for the device, and compares each thread's word with what it should be.
    pub fn expect(&self, words: CUdeviceptr, wanted: impl Fn(u32) -> u32) -> Result<()> {
        let mut found = [0u32; THREADS as usize];
        // SAFETY: `found` has the `BYTES` that are copied.
        unsafe {
            call!(self.cuCtxSynchronize());
            call!(self.cuMemcpy(found.as_mut_ptr(), words, BYTES));
        }
        for (index, found) in (0..).zip(found) {
            ensure!(found == wanted(index), "word {index} is {found:#x}, and should be {:#x}", wanted(index));
        }
        Ok(())
    }
}
