//! Modules, libraries and the linker.

mod function;
mod image;
mod jit_options;
mod library;
mod link;

use std::ffi::CStr;
use std::sync::atomic::Ordering;

use cuda_types::*;
use understudy_options::nvidia::Variables;
use zluda_api::context::Api;
use zluda_api::handle::Object;
use zluda_api::module::{Image, Module};
use zluda_api::{Error, Live, Result, require};

use crate::from_cuda::{from_handle, write_array, write_optional};
use crate::process::HAS_RUNTIME;
use crate::{Call, Out};
pub use image::image_at;
use jit_options::Report;

from_handle!(CUmodule => Module);

/// Writes the handles of the first `capacity` of `count` kernels.
unsafe fn enumerate<T: Object>(
    out: *mut T::Handle,
    capacity: u32,
    count: usize,
    at: impl Fn(usize) -> Result<Live<T>>,
) -> Result {
    require(!out.is_null(), "there is no room for the handles")?;
    let handles = (0..count.min(capacity as usize)).map(|index| Ok(at(index)?.handle()));
    // SAFETY: the caller promises room for `capacity` handles.
    unsafe { write_array(out, &handles.collect::<Result<Vec<_>>>()?) }
}

/// Gives a variable's address and size, of which the program may decline one.
fn give_variable<A: TryFrom<u64>, S: TryFrom<u64>>(
    address: Option<Out<A>>,
    size: Option<Out<S>>,
    variable: (u64, u64),
) -> Result {
    require(address.is_some() || size.is_some(), "both results are declined")?;
    let (Ok(found_address), Ok(found_size)) = (variable.0.try_into(), variable.1.try_into()) else {
        return Err(Error::invalid_value("the variable's address does not fit 32 bits"));
    };
    write_optional(&address, found_address);
    write_optional(&size, found_size);
    Ok(())
}

impl Call {
    pub fn cuModuleLoad(self, module: Out<CUmodule>, file: &CStr) -> Result {
        module.put(Module::load(self.context()?, &Image::Single(&image::read_file(file)?))?.handle())
    }

    pub unsafe fn cuModuleLoadData(self, module: Out<CUmodule>, image: *const c_void) -> Result {
        // SAFETY: the API's contract.
        unsafe { self.cuModuleLoadDataEx(module, image, 0, std::ptr::null_mut(), std::ptr::null_mut()) }
    }

    pub unsafe fn cuModuleLoadFatBinary(self, module: Out<CUmodule>, image: *const c_void) -> Result {
        // SAFETY: the API's contract.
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
        // SAFETY: the API's contract.
        let (report, image) = unsafe { (Report::new(count, options, values)?, image_at(image)) };
        module.put(report.on(image.and_then(|image| Module::load(context, &image)))?.handle())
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
        // SAFETY: the API's contract.
        unsafe { enumerate(out, capacity, module.function_count(), |index| module.function_at(index)) }
    }

    pub fn cuModuleGetGlobal(
        self,
        address: Option<Out<u32>>,
        size: Option<Out<u32>>,
        module: Live<Module>,
        name: &CStr,
    ) -> Result {
        module.context().serving(Api::V3010)?;
        give_variable(address, size, module.variable(name)?)
    }

    pub fn cuModuleGetGlobal_v2(
        self,
        address: Option<Out<CUdeviceptr>>,
        size: Option<Out<usize>>,
        module: Live<Module>,
        name: &CStr,
    ) -> Result {
        give_variable(address, size, module.variable(name)?)
    }
}
