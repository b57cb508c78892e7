//! The layers' own queries, which go straight to the driver.
//!
//! NVIDIA's driver follows the handles that it is given, so every function here that takes one is `unsafe`.

use cuda_types::*;

use crate::api::Below;

/// The driver itself, below every layer.
pub static DRIVER: Below = Below::new();

/// What `call` writes through its argument, if it succeeds.
#[inline]
pub fn output_of<T: Default>(call: impl FnOnce(&mut T) -> CUresult) -> Option<T> {
    let mut output = T::default();
    (call(&mut output) == CUDA_SUCCESS).then_some(output)
}

pub fn current_context() -> Option<CUcontext> {
    // SAFETY: the only argument is a local.
    output_of(|context| unsafe { (DRIVER.cuCtxGetCurrent)(context) }).filter(|context| *context != CUcontext::NULL)
}

pub fn current_device() -> Option<CUdevice> {
    // SAFETY: the only argument is a local.
    output_of(|device| unsafe { (DRIVER.cuCtxGetDevice)(device) })
}

/// The real size of the device's memory, whatever the budget.
pub fn total_memory(device: CUdevice) -> Option<u64> {
    // SAFETY: the output is a local, and the driver checks the ordinal.
    output_of(|bytes| unsafe { (DRIVER.cuDeviceTotalMem_v2)(bytes, device) }).map(|bytes: usize| bytes as u64)
}

pub fn is_primary_context_active(device: CUdevice) -> bool {
    let mut flags = 0;
    let mut is_active = 0;
    // SAFETY: the outputs are locals, and the driver checks the ordinal.
    unsafe { (DRIVER.cuDevicePrimaryCtxGetState)(device, &mut flags, &mut is_active) };
    is_active != 0
}

/// An address that the driver does not know counts as the host's.
pub fn is_host_address(address: u64) -> bool {
    let mut attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    let mut memory_type = CUmemorytype(0);
    let mut output = (&raw mut memory_type).cast();
    // SAFETY: both lists are locals of one element, and the address is looked up but not followed.
    unsafe { (DRIVER.cuPointerGetAttributes)(1, &mut attribute, &mut output, address) };
    memory_type != CU_MEMORYTYPE_DEVICE
}

/// Runs `body` in the relaxed capture mode, so that its calls invalidate no capture that is going on.
pub fn with_relaxed_capture<T>(body: impl FnOnce() -> T) -> T {
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the only argument is a local.
    let mut exchange_mode = || unsafe { (DRIVER.cuThreadExchangeStreamCaptureMode)(&mut mode) };
    let is_exchanged = exchange_mode() == CUDA_SUCCESS;
    let value = body();
    if is_exchanged {
        exchange_mode();
    }
    value
}

/// Runs `body` with `context` current, unless it cannot be made so.
///
/// # Safety
/// The context has not been destroyed.
pub unsafe fn with_context<T>(context: CUcontext, body: impl FnOnce() -> T) -> Option<T> {
    if current_context() == Some(context) {
        return Some(body());
    }
    // SAFETY: the context is alive.
    if unsafe { (DRIVER.cuCtxPushCurrent_v2)(context) } != CUDA_SUCCESS {
        return None;
    }
    let value = body();
    let mut popped = CUcontext::NULL;
    // SAFETY: the only argument is a local.
    unsafe { (DRIVER.cuCtxPopCurrent_v2)(&mut popped) };
    Some(value)
}

/// # Safety
/// The context has not been destroyed.
pub unsafe fn device_of(context: CUcontext) -> Option<CUdevice> {
    // SAFETY: the context is alive.
    unsafe { with_context(context, current_device) }.flatten()
}

/// The stream of a call that the program is making. Its handle means the same in every form of every entry point.
#[derive(Clone, Copy)]
pub struct CallStream(CUstream);

impl CallStream {
    /// `default` is what the entry point means by the null stream.
    ///
    /// # Safety
    /// The program is passing `stream` to the driver, and the result is not used after that call.
    #[inline]
    pub unsafe fn new(stream: CUstream, default: DefaultStream) -> Self {
        Self(match (stream, default) {
            (CUstream::NULL, DefaultStream::Legacy) => CU_STREAM_LEGACY,
            (CUstream::NULL, DefaultStream::PerThread) => CU_STREAM_PER_THREAD,
            _ => stream,
        })
    }

    pub fn handle(self) -> CUstream {
        self.0
    }

    fn capture_status(self) -> Option<CUstreamCaptureStatus> {
        // SAFETY: the program is giving the driver the same handle, and the output is a local.
        output_of(|status| unsafe { (DRIVER.cuStreamIsCapturing)(self.0, status) })
    }

    pub fn is_capturing(self) -> bool {
        self.capture_status().is_some_and(|status| status != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// The stream's context, if work in the stream really runs: not if it is capturing or unusable.
    pub fn executing_context(self) -> Option<CUcontext> {
        if self.capture_status()? != CU_STREAM_CAPTURE_STATUS_NONE {
            return None;
        }
        // SAFETY: the driver has just accepted the handle, and the output is a local.
        output_of(|context| unsafe { (DRIVER.cuStreamGetCtx)(self.0, context) })
    }
}
