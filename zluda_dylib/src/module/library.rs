//! Libraries: code that is loaded once for all contexts.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::module::{Image, Kernel, Library};
use zluda_api::{Error, Live, Result, require};

use super::image::{image_at, read_file};
use super::jit_options::JitReport;
use super::results::{enumerate, write_variable};
use crate::ApiCall;
use crate::from_cuda::{from_handle, slice};

from_handle!(CUlibrary => Library);

/// Both library options promise something about the image's memory, which we copy what we need from at once.
///
/// # Safety
/// `options` is null or has `count` elements.
unsafe fn check_options(options: *const CUlibraryOption, count: u32) -> Result {
    // SAFETY: the array is null, which is refused, or has `count` options.
    let options = unsafe { slice(options, count as usize) }?;
    require(options.iter().all(|option| option.0 < CU_LIBRARY_NUM_OPTIONS.0), "unknown library option")
}

impl ApiCall {
    pub unsafe fn cuLibraryLoadData(
        self,
        library: Out<CUlibrary>,
        image: *const c_void,
        jit_options: *mut CUjit_option,
        jit_values: *mut *mut c_void,
        jit_count: u32,
        options: *mut CUlibraryOption,
        _values: *mut *mut c_void,
        count: u32,
    ) -> Result {
        // SAFETY: the program gives a whole image, and arrays of options with the stated lengths.
        unsafe {
            check_options(options, count)?;
            self.load_library(library, &JitReport::new(jit_count, jit_options, jit_values)?, image_at(image))
        }
    }

    pub unsafe fn cuLibraryLoadFromFile(
        self,
        library: Out<CUlibrary>,
        file: &CStr,
        jit_options: *mut CUjit_option,
        jit_values: *mut *mut c_void,
        jit_count: u32,
        options: *mut CUlibraryOption,
        _values: *mut *mut c_void,
        count: u32,
    ) -> Result {
        // SAFETY: the program gives arrays of options with the stated lengths.
        let report = unsafe {
            check_options(options, count)?;
            JitReport::new(jit_count, jit_options, jit_values)?
        };
        self.load_library(library, &report, Ok(Image::Single(&read_file(file)?)))
    }

    fn load_library(self, library: Out<CUlibrary>, report: &JitReport, image: Result<Image>) -> Result {
        let driver = self.working_driver()?;
        library.put(report.finish(image.and_then(|image| Library::load(driver, &image)))?.handle())
    }

    pub fn cuLibraryUnload(self, library: Live<Library>) -> Result {
        library.retire()
    }

    pub fn cuLibraryGetKernel(self, kernel: Out<CUkernel>, library: Live<Library>, name: &CStr) -> Result {
        kernel.put(Kernel::named(&library, name)?.handle())
    }

    pub fn cuLibraryGetKernelCount(self, count: Out<u32>, library: Live<Library>) -> Result {
        count.put(library.kernel_count() as u32)
    }

    pub unsafe fn cuLibraryEnumerateKernels(self, out: *mut CUkernel, capacity: u32, library: Live<Library>) -> Result {
        // SAFETY: the program gives room for `capacity` handles.
        unsafe { enumerate(out, capacity, library.kernel_count(), |index| Kernel::at(&library, index)) }
    }

    pub fn cuLibraryGetModule(self, module: Out<CUmodule>, library: Live<Library>) -> Result {
        module.put(library.module(self.context()?)?.handle())
    }

    pub fn cuLibraryGetGlobal(
        self,
        address: Option<Out<CUdeviceptr>>,
        size: Option<Out<usize>>,
        library: Live<Library>,
        name: &CStr,
    ) -> Result {
        write_variable(address, size, library.module(self.context()?)?.variable(name)?)
    }

    pub fn cuLibraryGetManaged(
        self,
        address: Option<Out<CUdeviceptr>>,
        size: Option<Out<usize>>,
        library: Live<Library>,
        name: &CStr,
    ) -> Result {
        write_variable(address, size, library.managed_variable(name)?)
    }

    /// The documented answer on a device without unified function pointers, which need compute capability 9.0.
    pub fn cuLibraryGetUnifiedFunction(self, _: Out<*mut c_void>, _: Live<Library>, name: &CStr) -> Result {
        Err(Error::new(CUDA_ERROR_NOT_FOUND, format!("no device has unified function pointers, so {name:?} has none")))
    }
}
