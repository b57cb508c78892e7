//! HIP's functions.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::*;

functions!(Hip -> hipError_t {
    hipInit(flags: c_uint);
    hipRuntimeGetVersion(version: *mut c_int);
    hipGetDeviceCount(count: *mut c_int);
    hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int);
    hipDeviceGetAttribute(value: *mut c_int, attribute: hipDeviceAttribute_t, device: c_int);
    hipDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
    hipSetDevice(device: c_int);

    hipMalloc(address: *mut Opaque, bytes: usize);
    hipMallocManaged(address: *mut Opaque, bytes: usize, flags: c_uint);
    hipFree(address: Opaque);
    hipHostMalloc(address: *mut Opaque, bytes: usize, flags: c_uint);
    hipHostFree(address: Opaque);
    hipHostRegister(address: Opaque, bytes: usize, flags: c_uint);
    hipHostUnregister(address: Opaque);
    hipHostGetDevicePointer(on_device: *mut Opaque, on_host: Opaque, flags: c_uint);
    hipMemGetAddressRange(start: *mut Opaque, bytes: *mut usize, address: Opaque);
    hipIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, address: Opaque);
    hipIpcOpenMemHandle(address: *mut Opaque, handle: hipIpcMemHandle_t, flags: c_uint);
    hipIpcCloseMemHandle(address: Opaque);

    hipMemGetAllocationGranularity(bytes: *mut usize, properties: *const hipMemAllocationProp, option: c_uint);
    hipMemAddressReserve(address: *mut Opaque, bytes: usize, alignment: usize, hint: Opaque, flags: u64);
    hipMemAddressFree(address: Opaque, bytes: usize);
    hipMemCreate(memory: *mut Opaque, bytes: usize, properties: *const hipMemAllocationProp, flags: u64);
    hipMemRelease(memory: Opaque);
    hipMemMap(address: Opaque, bytes: usize, offset: usize, memory: Opaque, flags: u64);
    hipMemUnmap(address: Opaque, bytes: usize);
    hipMemSetAccess(address: Opaque, bytes: usize, access: *const hipMemAccessDesc, count: usize);

    hipMemcpyAsync(to: Opaque, from: Opaque, bytes: usize, kind: c_uint, stream: Opaque);
    hipMemcpy2DAsync(
        to: Opaque, to_pitch: usize, from: Opaque, from_pitch: usize, width: usize, height: usize, kind: c_uint,
        stream: Opaque
    );
    hipMemsetD8Async(to: Opaque, value: u8, count: usize, stream: Opaque);
    hipMemsetD16Async(to: Opaque, value: u16, count: usize, stream: Opaque);
    hipMemsetD32Async(to: Opaque, value: c_int, count: usize, stream: Opaque);

    hipStreamCreateWithPriority(stream: *mut Opaque, flags: c_uint, priority: c_int);
    hipStreamQuery(stream: Opaque);
    hipStreamSynchronize(stream: Opaque);
    hipStreamWaitEvent(stream: Opaque, event: Opaque, flags: c_uint);
    hipLaunchHostFunc(stream: Opaque, function: hipHostFn_t, data: *mut c_void);
    hipEventCreateWithFlags(event: *mut Opaque, flags: c_uint);
    hipEventDestroy(event: Opaque);
    hipEventRecord(event: Opaque, stream: Opaque);
    hipEventQuery(event: Opaque);
    hipEventElapsedTime(milliseconds: *mut f32, start: Opaque, end: Opaque);

    hipModuleLoadData(module: *mut Opaque, image: *const c_void);
    hipModuleUnload(module: Opaque);
    hipModuleGetFunction(function: *mut Opaque, module: Opaque, name: *const c_char);
    hipModuleLaunchKernel(
        function: Opaque, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Opaque, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    hipModuleLaunchCooperativeKernel(
        function: Opaque, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: Opaque, parameters: *mut *mut c_void
    );
});

impl Hip {
    /// The files of the versions that these bindings suit, the newest first.
    pub const FILES: [&str; 2] =
        if cfg!(windows) { ["amdhip64_7.dll", "amdhip64_6.dll"] } else { ["libamdhip64.so.7", "libamdhip64.so.6"] };

    pub fn error_name(&self, error: hipError_t) -> String {
        // SAFETY: this is the function's signature, and it gives a constant string for any code.
        let name = unsafe {
            let function = self.library.get::<unsafe extern "C" fn(hipError_t) -> *const c_char>(b"hipGetErrorName");
            function.map(|function| CStr::from_ptr(function(error)).to_string_lossy().into_owned())
        };
        name.unwrap_or_else(|_| format!("error {error}"))
    }
}
