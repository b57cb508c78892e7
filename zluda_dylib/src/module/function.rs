//! What can be asked of a function or of a library's kernel: attributes, parameters and occupancy.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::handle::Object;
use zluda_api::module::{Function, Kernel, KernelView};
use zluda_api::{Device, Live, LiveCheck, Result, require};

use crate::from_cuda::from_handle;
use crate::{ApiCall, FromCuda};

from_handle!(CUkernel => Kernel);

impl FromCuda<CUfunction> for Live<Function> {
    unsafe fn from_cuda(handle: CUfunction, call: ApiCall) -> Result<Self> {
        call.driver()?.check_fault()?;
        Function::resolve(handle, || call.context())
    }
}

fn write_parameter(view: &KernelView, index: usize, offset: Out<usize>, size: Option<Out<usize>>) -> Result {
    let parameter = view.parameter(index)?;
    write_optional(&size, parameter.size as usize);
    offset.put(parameter.offset as usize)
}

fn check_occupancy_flags(flags: u32) -> Result {
    require(CUoccupancy_flags(flags).name().is_some(), "unknown occupancy flags")
}

/// A count that C gives as an `int`. A negative one becomes zero, which the callee refuses.
fn count(value: i32) -> u32 {
    value.try_into().unwrap_or(0)
}

/// The queries of names and parameters answer a bad handle with another code than the rest.
fn queried<T: Object>(handle: T::Handle) -> Result<Live<T>> {
    LiveCheck::find(handle).map_err(|error| error.with_code(CUDA_ERROR_INVALID_VALUE))
}

impl ApiCall {
    /// For what is the same on every device.
    fn any_view(self, kernel: &LiveCheck<Kernel>) -> Result<KernelView<'_>> {
        Ok(kernel.view(self.driver()?.device(0)?))
    }

    pub fn cuFuncGetAttribute(self, value: Out<i32>, attribute: CUfunction_attribute, function: CUfunction) -> Result {
        value.put(LiveCheck::<Function>::find(function)?.view().attribute(attribute)?)
    }

    pub fn cuKernelGetAttribute(
        self,
        value: Out<i32>,
        attribute: CUfunction_attribute,
        kernel: Live<Kernel>,
        device: &'static Device,
    ) -> Result {
        value.put(kernel.view(device).attribute(attribute)?)
    }

    pub fn cuFuncSetAttribute(self, function: Live<Function>, attribute: CUfunction_attribute, value: i32) -> Result {
        function.set_attribute(attribute, value)
    }

    pub fn cuKernelSetAttribute(
        self,
        attribute: CUfunction_attribute,
        value: i32,
        kernel: Live<Kernel>,
        device: &'static Device,
    ) -> Result {
        kernel.set_attribute(device, attribute, value)
    }

    pub fn cuFuncSetCacheConfig(self, function: Live<Function>, preference: CUfunc_cache) -> Result {
        function.set_cache_preference(preference)
    }

    pub fn cuKernelSetCacheConfig(
        self,
        kernel: Live<Kernel>,
        preference: CUfunc_cache,
        device: &'static Device,
    ) -> Result {
        kernel.set_cache_preference(device, preference)
    }

    pub fn cuFuncSetSharedMemConfig(self, _: Live<Function>, config: CUsharedconfig) -> Result {
        require(config.name().is_some(), "unknown bank size")
    }

    pub fn cuFuncGetModule(self, module: Out<CUmodule>, function: Live<Function>) -> Result {
        module.put(function.module())
    }

    pub fn cuKernelGetLibrary(self, library: Out<CUlibrary>, kernel: Live<Kernel>) -> Result {
        library.put(kernel.library().handle())
    }

    pub fn cuKernelGetFunction(self, function: Out<CUfunction>, kernel: Live<Kernel>) -> Result {
        function.put(kernel.function(self.context()?)?.handle())
    }

    pub fn cuFuncGetName(self, name: Out<*const c_char>, function: CUfunction) -> Result {
        name.put(queried::<Function>(function)?.view().name().as_ptr())
    }

    pub fn cuKernelGetName(self, name: Out<*const c_char>, kernel: CUkernel) -> Result {
        name.put(self.any_view(&*queried(kernel)?)?.name().as_ptr())
    }

    pub fn cuFuncGetParamCount(self, function: CUfunction, count: Out<usize>) -> Result {
        count.put(queried::<Function>(function)?.view().info().parameters.len())
    }

    pub fn cuKernelGetParamCount(self, kernel: CUkernel, count: Out<usize>) -> Result {
        count.put(self.any_view(&*queried(kernel)?)?.info().parameters.len())
    }

    pub fn cuFuncGetParamInfo(
        self,
        function: CUfunction,
        index: usize,
        offset: Out<usize>,
        size: Option<Out<usize>>,
    ) -> Result {
        write_parameter(&queried::<Function>(function)?.view(), index, offset, size)
    }

    pub fn cuKernelGetParamInfo(
        self,
        kernel: CUkernel,
        index: usize,
        offset: Out<usize>,
        size: Option<Out<usize>>,
    ) -> Result {
        write_parameter(&self.any_view(&*queried(kernel)?)?, index, offset, size)
    }

    pub fn cuFuncIsLoaded(self, state: Out<CUfunctionLoadingState>, function: Live<Function>) -> Result {
        let is_loaded = function.view().is_loaded();
        state.put(if is_loaded { CU_FUNCTION_LOADING_STATE_LOADED } else { CU_FUNCTION_LOADING_STATE_UNLOADED })
    }

    pub fn cuFuncLoad(self, function: Live<Function>) -> Result {
        function.view().load()
    }

    pub fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        self,
        blocks: Out<i32>,
        function: Live<Function>,
        threads: i32,
        shared: usize,
    ) -> Result {
        blocks.put(function.view().resident_blocks(count(threads), shared)? as i32)
    }

    pub fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        self,
        blocks: Out<i32>,
        function: Live<Function>,
        threads: i32,
        shared: usize,
        flags: u32,
    ) -> Result {
        check_occupancy_flags(flags)?;
        self.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
    }

    pub unsafe fn cuOccupancyMaxPotentialBlockSize(
        self,
        grid: Out<i32>,
        block: Out<i32>,
        function: Live<Function>,
        shared_for: CUoccupancyB2DSize,
        shared: usize,
        limit: i32,
    ) -> Result {
        require(limit >= 0, "the limit is negative")?;
        // SAFETY: the program gives a function that takes a block's size, or none.
        let shared = |threads| shared_for.map_or(shared, |shared_for| unsafe { shared_for(threads as i32) });
        let (blocks, threads) = function.view().best_block(if limit == 0 { u32::MAX } else { count(limit) }, shared)?;
        grid.write(blocks as i32);
        block.put(threads as i32)
    }

    pub unsafe fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        self,
        grid: Out<i32>,
        block: Out<i32>,
        function: Live<Function>,
        shared_for: CUoccupancyB2DSize,
        shared: usize,
        limit: i32,
        flags: u32,
    ) -> Result {
        check_occupancy_flags(flags)?;
        // SAFETY: the program gives a function that takes a block's size, or none.
        unsafe { self.cuOccupancyMaxPotentialBlockSize(grid, block, function, shared_for, shared, limit) }
    }

    pub fn cuOccupancyAvailableDynamicSMemPerBlock(
        self,
        bytes: Out<usize>,
        function: Live<Function>,
        blocks: i32,
        threads: i32,
    ) -> Result {
        bytes.put(function.view().spare_shared(count(blocks), count(threads))? as usize)
    }
}
