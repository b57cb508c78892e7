//! Memsets: by HIP where it can, and otherwise by a kernel of our own.

use hip_runtime_sys::hipErrorInvalidValue;
use understudy_backend::{Extent, Memset, Pattern, Pitched, Result};

use crate::internal_kernels::InternalKernels;
use crate::memcpy::is_contiguous;
use crate::stream::Stream;

/// Cutting a long range into rows of this size shares it among the kernel's blocks.
const ROW_BYTES: u64 = 16 << 10;

/// # Safety
/// The memory stays writable until the memset has finished.
pub unsafe fn memset(stream: &Stream, kernels: &InternalKernels, command: Memset) -> Result<()> {
    let Memset { to, extent, pattern } = command;
    if !is_contiguous(to, extent) {
        // SAFETY: the command's rows are the memory that this function requires to be writable.
        return unsafe { kernels.memset_rows(stream, command) };
    }
    let runtime = stream.shared.runtime;
    let count = (extent.bytes() / pattern.bytes()) as usize;
    // SAFETY: the memory is contiguous, so these are exactly its elements.
    let code = unsafe {
        match pattern {
            Pattern::U8(value) => (runtime.hip.hipMemsetD8Async)(to.address, value, count, stream.handle()),
            Pattern::U16(value) => (runtime.hip.hipMemsetD16Async)(to.address, value, count, stream.handle()),
            Pattern::U32(value) => (runtime.hip.hipMemsetD32Async)(to.address, value as i32, count, stream.handle()),
        }
    };
    if code != hipErrorInvalidValue {
        return runtime.check("hipMemsetAsync", code);
    }

    // HIP refuses a range that runs from one mapping of virtual memory into the next.
    let set_rows = |address, width: u64, height: u64| {
        if width == 0 || height == 0 {
            return Ok(());
        }
        let to = Pitched { address, row_pitch: ROW_BYTES, slice_pitch: 0 };
        // SAFETY: the two calls below cover the same contiguous range between them.
        unsafe { kernels.memset_rows(stream, Memset { to, extent: Extent { width, height, depth: 1 }, pattern }) }
    };
    let whole_rows = extent.bytes() / ROW_BYTES;
    set_rows(to.address, ROW_BYTES, whole_rows)?;
    set_rows(to.address + whole_rows * ROW_BYTES, extent.bytes() % ROW_BYTES, 1)
}
