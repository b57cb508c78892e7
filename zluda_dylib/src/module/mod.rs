//! Modules, libraries and the linker.

mod function;
mod image;
mod jit_options;
mod library;
mod link;
mod results;

use std::ffi::CStr;
use std::sync::atomic::Ordering;

use cuda_types::*;
use understudy_ffi::Out;
use understudy_options::nvidia::Variables;
use zluda_api::module::{Image, Module};
use zluda_api::{Live, Result};

use crate::ApiCall;
use crate::from_cuda::from_handle;
use crate::process::HAS_RUNTIME;
pub use image::image_at;
use jit_options::JitReport;
use results::{enumerate, write_variable};

from_handle!(CUmodule => Module);

impl ApiCall {
    pub fn cuModuleLoad(self, module: Out<CUmodule>, file: &CStr) -> Result {
        module.put(Module::load(self.context()?, &Image::Single(&image::read_file(file)?))?.handle())
    }

    pub unsafe fn cuModuleLoadData(self, module: Out<CUmodule>, image: *const c_void) -> Result {
        // SAFETY: the program gives a whole image, and there are no options.
        unsafe { self.cuModuleLoadDataEx(module, image, 0, std::ptr::null_mut(), std::ptr::null_mut()) }
    }

    pub unsafe fn cuModuleLoadFatBinary(self, module: Out<CUmodule>, image: *const c_void) -> Result {
        // SAFETY: the program gives a whole image.
        unsafe { self.cuModuleLoadData(module, image) }
    }

    pub unsafe fn cuModuleLoadDataEx(
        self,
        module: Out<CUmodule>,
        image: *const c_void,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Result {
        let context = self.context()?;
        // SAFETY: the program gives `count` options and values, whose outputs last for the call.
        let report = unsafe { JitReport::new(count, options, values) }?;
        // SAFETY: the program gives a whole image.
        let image = unsafe { image_at(image) };
        module.put(report.finish(image.and_then(|image| Module::load(context, &image)))?.handle())
    }

    pub fn cuModuleUnload(self, module: Live<Module>) -> Result {
        module.unload()
    }

    /// The runtime is never told `eager`: it would load every image at start-up, and one without PTX would stop it.
    pub fn cuModuleGetLoadingMode(self, mode: Out<CUmoduleLoadingMode>) -> Result {
        let is_eager = Variables::from_env().eager_loading && !HAS_RUNTIME.load(Ordering::Relaxed);
        mode.put(if is_eager { CU_MODULE_EAGER_LOADING } else { CU_MODULE_LAZY_LOADING })
    }

    pub fn cuModuleGetFunction(self, function: Out<CUfunction>, module: Live<Module>, name: &CStr) -> Result {
        function.put(module.function(name)?.handle())
    }

    pub fn cuModuleGetFunctionCount(self, count: Out<u32>, module: Live<Module>) -> Result {
        count.put(module.function_count() as u32)
    }

    pub unsafe fn cuModuleEnumerateFunctions(
        self,
        out: *mut CUfunction,
        capacity: u32,
        module: Live<Module>,
    ) -> Result {
        // SAFETY: the program gives room for `capacity` handles.
        unsafe { enumerate(out, capacity, module.function_count(), |index| module.function_at(index)) }
    }

    pub fn cuModuleGetGlobal_v2(
        self,
        address: Option<Out<CUdeviceptr>>,
        size: Option<Out<usize>>,
        module: Live<Module>,
        name: &CStr,
    ) -> Result {
        write_variable(address, size, module.variable(name)?)
    }
}
