//! Every way to launch a kernel, and the reading of its arguments and attributes.

use std::sync::Arc;

use cuda_types::*;
use zluda_api::launch::{AttributeHolder, Attributes, KernelLaunch, LaunchGeometry, packed_parameters};
use zluda_api::module::Function;
use zluda_api::{Error, Live, Result, StreamRef, require};

use crate::ApiCall;
use crate::from_cuda::{slice, write_array};

/// The [`LaunchGeometry`] in any of the C records that spell one out.
macro_rules! geometry_of {
    ($record:expr) => {
        zluda_api::launch::LaunchGeometry {
            grid: [$record.gridDimX, $record.gridDimY, $record.gridDimZ],
            block: [$record.blockDimX, $record.blockDimY, $record.blockDimZ],
            dynamic_shared: $record.sharedMemBytes,
        }
    };
}
pub(crate) use geometry_of;

/// Packs a kernel's arguments, which come either as one pointer each or as a buffer described by `extra`.
///
/// # Safety
/// Whichever of the two is not null is as the API demands for `function`.
pub unsafe fn read_arguments(
    function: &Function,
    pointers: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result<Arc<[u8]>> {
    // SAFETY: `extra` is null or a terminated list, and `pointers` has one pointer to a value for each parameter.
    unsafe {
        if let Some(buffer) = packed_buffer(extra)? {
            require(pointers.is_null(), "the arguments are given in both ways")?;
            return packed_parameters(function, buffer);
        }
        let info = function.info();
        let mut packed: Arc<[u8]> = std::iter::repeat_n(0, info.parameter_bytes as usize).collect();
        let bytes = Arc::make_mut(&mut packed);
        for (parameter, pointer) in info.parameters.iter().zip(slice(pointers, info.parameters.len())?) {
            let size = parameter.size as usize;
            bytes[parameter.offset as usize..][..size].copy_from_slice(slice(pointer.cast(), size)?);
        }
        Ok(packed)
    }
}

/// The buffer of arguments that a launch's `extra` names, if any.
///
/// # Safety
/// `extra` is null, or pairs of a key and a valid value up to an end mark.
unsafe fn packed_buffer<'a>(mut extra: *mut *mut c_void) -> Result<Option<&'a [u8]>> {
    let mut buffer = None;
    let mut size = None;
    // SAFETY: the loop reads whole pairs and stops at the end mark, and each value is valid for its key.
    unsafe {
        while !extra.is_null() && extra.read().addr() != CU_LAUNCH_PARAM_END_AS_INT as usize {
            match extra.read().addr().try_into() {
                Ok(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) => buffer = Some(extra.add(1).read()),
                Ok(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) => size = Some(slice(extra.add(1).read().cast::<u32>(), 1)?[0]),
                _ => return Err(Error::invalid_value("unknown key among a launch's extra options")),
            }
            extra = extra.add(2);
        }
        require(buffer.is_some() == size.is_some(), "a buffer of arguments and its size must come together")?;
        buffer.zip(size).map(|(buffer, size)| slice(buffer.cast(), size as usize)).transpose()
    }
}

/// # Safety
/// `value` is null, or leads to a union in which the member for `id` is initialised.
pub unsafe fn set_attribute(
    all: &mut Attributes,
    holder: AttributeHolder,
    id: CUlaunchAttributeID,
    value: *const CUlaunchAttributeValue,
) -> Result {
    // SAFETY: the member for `id` starts the union, has this size and is initialised.
    all.set(id, unsafe { slice(value.cast(), Attributes::size(holder, id)?) }?)
}

/// # Safety
/// `value` is null or writable.
pub unsafe fn get_attribute(
    all: &Attributes,
    holder: AttributeHolder,
    id: CUlaunchAttributeID,
    value: *mut CUlaunchAttributeValue,
) -> Result {
    let mut bytes = all.get(id).to_vec();
    bytes.resize(Attributes::size(holder, id)?, 0);
    // SAFETY: the bytes are those of one member of the union, which is writable.
    unsafe { write_array(value.cast(), &bytes) }
}

/// A side that C gives as an `int`. A negative one becomes too long, and is refused as such.
fn side(value: i32) -> u32 {
    value.cast_unsigned()
}

impl ApiCall {
    /// # Safety
    /// `pointers` and `extra` are as for [`read_arguments`].
    unsafe fn launch(
        self,
        function: CUfunction,
        geometry: LaunchGeometry,
        stream: CUstream,
        pointers: *mut *mut c_void,
        extra: *mut *mut c_void,
        attributes: Attributes,
    ) -> Result {
        let stream = self.stream(stream)?;
        let function = Function::resolve(function, || Ok(stream.context()))?;
        // SAFETY: whichever of the two is not null holds this function's arguments.
        let parameters = unsafe { read_arguments(&function, pointers, extra) }?;
        let launch = KernelLaunch::new(function, geometry, parameters, attributes);
        stream.launch_kernel(launch.inspect_err(|_| stream.invalidate_capture())?)
    }

    #[rustfmt::skip]
    pub unsafe fn cuLaunchKernel(
        self, function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, dynamic_shared: u32,
        stream: CUstream, pointers: *mut *mut c_void, extra: *mut *mut c_void,
    ) -> Result {
        let geometry = LaunchGeometry { grid: [grid_x, grid_y, grid_z], block: [x, y, z], dynamic_shared };
        // SAFETY: the program gives the kernel's arguments, as one pointer each or through `extra`.
        unsafe { self.launch(function, geometry, stream, pointers, extra, Attributes::default()) }
    }

    #[rustfmt::skip]
    pub unsafe fn cuLaunchCooperativeKernel(
        self, function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, dynamic_shared: u32,
        stream: CUstream, pointers: *mut *mut c_void,
    ) -> Result {
        let geometry = LaunchGeometry { grid: [grid_x, grid_y, grid_z], block: [x, y, z], dynamic_shared };
        // SAFETY: the program gives a pointer to each of the kernel's arguments.
        unsafe { self.launch(function, geometry, stream, pointers, std::ptr::null_mut(), Attributes::cooperative()) }
    }

    pub unsafe fn cuLaunchKernelEx(
        self,
        config: &CUlaunchConfig,
        function: CUfunction,
        pointers: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Result {
        let mut attributes = Attributes::default();
        // SAFETY: the program gives `numAttrs` attributes, each with its member set, and the kernel's arguments.
        unsafe {
            for attribute in slice(config.attrs, config.numAttrs as usize)? {
                set_attribute(&mut attributes, AttributeHolder::Launch, attribute.id, &attribute.value)?;
            }
            self.launch(function, geometry_of!(config), config.hStream, pointers, extra, attributes)
        }
    }

    pub fn cuFuncSetBlockShape(self, function: Live<Function>, x: i32, y: i32, z: i32) -> Result {
        function.staged.lock().set_block([x, y, z].map(side))
    }

    pub fn cuFuncSetSharedSize(self, function: Live<Function>, bytes: u32) -> Result {
        function.staged.lock().dynamic_shared = bytes;
        Ok(())
    }

    pub fn cuParamSetSize(self, function: Live<Function>, bytes: u32) -> Result {
        function.staged.lock().set_size(bytes as usize)
    }

    pub fn cuParamSeti(self, function: Live<Function>, offset: i32, value: u32) -> Result {
        function.staged.lock().write(offset, &value.to_ne_bytes())
    }

    pub fn cuParamSetf(self, function: Live<Function>, offset: i32, value: f32) -> Result {
        function.staged.lock().write(offset, &value.to_ne_bytes())
    }

    pub unsafe fn cuParamSetv(self, function: Live<Function>, offset: i32, value: *mut c_void, bytes: u32) -> Result {
        // SAFETY: the program gives `bytes` bytes.
        function.staged.lock().write(offset, unsafe { slice(value.cast(), bytes as usize) }?)
    }

    pub fn cuLaunch(self, function: Live<Function>) -> Result {
        self.cuLaunchGrid(function, 1, 1)
    }

    pub fn cuLaunchGrid(self, function: Live<Function>, width: i32, height: i32) -> Result {
        self.cuLaunchGridAsync(function, width, height, self.default_stream()?)
    }

    pub fn cuLaunchGridAsync(self, function: Live<Function>, width: i32, height: i32, stream: StreamRef) -> Result {
        stream.launch_kernel(KernelLaunch::from_staged(function, [width, height, 1].map(side))?)
    }
}
