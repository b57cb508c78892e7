//! Copies of one, two and three dimensions.

use hip_runtime_sys::*;
use understudy_backend::{Address, Extent, Memcpy, Pitched, Result};

use crate::runtime::call;
use crate::stream::Stream;

/// Whether the rows and slices follow each other without gaps.
pub fn is_contiguous(side: Pitched, extent: Extent) -> bool {
    (extent.height == 1 || side.row_pitch == extent.width)
        && (extent.depth == 1 || side.slice_pitch == extent.width * extent.height)
}

/// # Safety
/// Both sides stay valid until the copy has finished. A source in the command's snapshot need only lie within that.
pub unsafe fn memcpy(stream: &Stream, Memcpy { to, from, extent, staging }: Memcpy) -> Result<()> {
    let Some(snapshot) = staging else {
        // SAFETY: without a snapshot, this function requires both sides to stay valid.
        return unsafe { copy_box(stream, to, from, extent) };
    };
    let buffer = stream.shared.staging.stage(&stream.shared.memory, &snapshot)?;
    let address = buffer.address() + (from.address - snapshot.as_ptr() as Address);
    // SAFETY: the buffer has the whole snapshot, and is kept alive below until the copy has finished.
    let result = unsafe { copy_box(stream, to, Pitched { address, ..from }, extent) };
    stream.keep_alive(Box::new(buffer))?;
    result
}

/// # Safety
/// Both boxes stay valid until the copy has finished.
unsafe fn copy_box(stream: &Stream, to: Pitched, from: Pitched, extent: Extent) -> Result<()> {
    let runtime = stream.shared.runtime;
    let stream = stream.handle();
    let copy_bytes = |to: Address, from: Address, bytes: u64| {
        // SAFETY: it is called only for ranges within the two boxes.
        unsafe { call!(runtime, hipMemcpyAsync(to, from, bytes as usize, hipMemcpyDefault, stream)) }
    };
    if is_contiguous(to, extent) && is_contiguous(from, extent) {
        return copy_bytes(to.address, from.address, extent.bytes());
    }

    // HIP wants a pitch even where there is one row.
    let pitch = |side: Pitched| side.row_pitch.max(extent.width) as usize;
    let width = extent.width as usize;
    let height = extent.height as usize;
    let copy_2d = runtime.hip.hipMemcpy2DAsync;
    for z in 0..extent.depth {
        // SAFETY: these are one slice of each box.
        let code = unsafe {
            copy_2d(to.row(0, z), pitch(to), from.row(0, z), pitch(from), width, height, hipMemcpyDefault, stream)
        };
        if code != hipErrorInvalidValue {
            runtime.check("hipMemcpy2DAsync", code)?;
            continue;
        }
        // Only a plain copy may run from one mapping of virtual memory into the next.
        for y in 0..extent.height {
            copy_bytes(to.row(y, z), from.row(y, z), extent.width)?;
        }
    }
    Ok(())
}
