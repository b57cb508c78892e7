//! Copies and fills.

use hip_runtime_sys::*;
use parking_lot::Mutex;
use understudy_backend::{Address, Extent, Memcpy, Memory, Memset, Pattern, Pitched, Placement, Result};

use crate::Machine;
use crate::queue::Line;
use crate::runtime::call;

const SMALLEST_BUFFER: u64 = 4096;
/// Cutting a long fill into rows of this size shares it among blocks.
const LANE_VECTOR_BYTES: u64 = 16 << 10;

/// Pinned buffers, with their sizes, for the snapshots of pageable memory that the driver takes. From pageable memory
/// HIP copies only after waiting for the stream. They are never freed, which would wait for all streams.
#[derive(Default)]
pub struct Staging(Mutex<Vec<(Address, u64)>>);

struct Buffer {
    machine: &'static Machine,
    address: Address,
    bytes: u64,
}

impl Buffer {
    fn holding(machine: &'static Machine, contents: &[u8]) -> Result<Self> {
        let bytes = (contents.len() as u64).next_power_of_two().max(SMALLEST_BUFFER);
        let mut spare = machine.staging.0.lock();
        let found = spare.iter().position(|buffer| buffer.1 == bytes).map(|at| spare.swap_remove(at).0);
        drop(spare);
        let address = found.map_or_else(|| machine.memory.allocate(Placement::Pinned, bytes), Ok)?;
        // SAFETY: the buffer is host memory of at least that size, and nothing else uses it.
        unsafe { std::ptr::copy_nonoverlapping(contents.as_ptr(), address as *mut u8, contents.len()) };
        Ok(Self { machine, address, bytes })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.machine.staging.0.lock().push((self.address, self.bytes));
    }
}

fn is_dense(side: Pitched, extent: Extent) -> bool {
    (extent.height == 1 || side.row_pitch == extent.width)
        && (extent.depth == 1 || side.slice_pitch == extent.width * extent.height)
}

impl Line {
    /// # Safety
    /// As for [`Queue::submit`](understudy_backend::Queue::submit).
    pub unsafe fn copy(&self, transfer: Memcpy) -> Result<()> {
        let Memcpy { to, from, extent, staging } = transfer;
        // SAFETY: the caller's promise, and the line holds the buffer until the copy is over.
        unsafe {
            let Some(snapshot) = staging else { return self.copy_box(to, from, extent) };
            let buffer = Buffer::holding(self.machine, &snapshot)?;
            let address = buffer.address + (from.address - snapshot.as_ptr() as Address);
            let outcome = self.copy_box(to, Pitched { address, ..from }, extent);
            self.hold(Box::new(buffer)).and(outcome)
        }
    }

    unsafe fn copy_box(&self, to: Pitched, from: Pitched, extent: Extent) -> Result<()> {
        let (runtime, stream) = (self.machine.runtime, self.stream);
        // SAFETY: the caller's promise.
        unsafe {
            if is_dense(to, extent) && is_dense(from, extent) {
                let bytes = extent.bytes() as usize;
                return call!(runtime, hipMemcpyAsync(to.address, from.address, bytes, hipMemcpyDefault, stream));
            }
            // HIP wants a pitch even where there is one row.
            let [to_pitch, from_pitch] = [to, from].map(|side| side.row_pitch.max(extent.width) as usize);
            let (width, height) = (extent.width as usize, extent.height as usize);
            (0..extent.depth).try_for_each(|z| {
                let copy_rows = runtime.hip.hipMemcpy2DAsync;
                let code = copy_rows(
                    to.row(0, z),
                    to_pitch,
                    from.row(0, z),
                    from_pitch,
                    width,
                    height,
                    hipMemcpyDefault,
                    stream,
                );
                if code != hipErrorInvalidValue {
                    return runtime.check("hipMemcpy2DAsync", code);
                }
                // Only a plain copy may run from one mapping of virtual memory into the next.
                let row =
                    |y| call!(runtime, hipMemcpyAsync(to.row(y, z), from.row(y, z), width, hipMemcpyDefault, stream));
                (0..extent.height).try_for_each(row)
            })
        }
    }

    /// # Safety
    /// As for [`Queue::submit`](understudy_backend::Queue::submit).
    pub unsafe fn fill(&self, fill: Memset) -> Result<()> {
        let (runtime, stream, to) = (self.machine.runtime, self.stream, fill.to.address);
        let count = (fill.extent.bytes() / fill.pattern.bytes()) as usize;
        // SAFETY: the caller's promise.
        unsafe {
            let code = match fill.pattern {
                _ if !is_dense(fill.to, fill.extent) => return self.fill_rows(fill),
                Pattern::U8(value) => (runtime.hip.hipMemsetD8Async)(to, value, count, stream),
                Pattern::U16(value) => (runtime.hip.hipMemsetD16Async)(to, value, count, stream),
                Pattern::U32(value) => (runtime.hip.hipMemsetD32Async)(to, value.cast_signed(), count, stream),
            };
            if code != hipErrorInvalidValue {
                return runtime.check("hipMemsetAsync", code);
            }
            // HIP refuses a range that runs from one mapping of virtual memory into the next.
            let (rows, rest) = (fill.extent.bytes() / LANE_VECTOR_BYTES, fill.extent.bytes() % LANE_VECTOR_BYTES);
            let parts = [(to, LANE_VECTOR_BYTES, rows), (to + rows * LANE_VECTOR_BYTES, rest, 1)];
            parts.into_iter().filter(|&(_, width, height)| width * height > 0).try_for_each(
                |(address, width, height)| {
                    let to = Pitched { address, row_pitch: LANE_VECTOR_BYTES, slice_pitch: 0 };
                    self.fill_rows(Memset { to, extent: Extent { width, height, depth: 1 }, ..fill })
                },
            )
        }
    }
}
