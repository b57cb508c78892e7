//! Copies. Every form of the call becomes a [`Plan`], which is checked to the byte before anything is written.
//!
//! When a copy returns depends on the memory as much as on the call. Pageable memory is finished with by the time that
//! even an asynchronous call returns, and a synchronous copy within the device may still be running.

mod batch;
mod shape;

use std::sync::Arc;

use understudy_backend::{Access, Address, Command, Extent, Memcpy, Pitched};

use super::Memory;
pub use super::allocation::Claim;
use super::allocation::Residence;
use crate::{Result, Stream};
pub use batch::runs;
pub use shape::{End, Place};

/// The most pageable memory that an asynchronous copy takes a snapshot of. Beyond it, the call waits for the stream.
const MAX_STAGED: u64 = 1 << 20;

/// When the program expects a command to be over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Synchronous,
    InStream,
}

/// A copy that has been checked.
pub struct Plan {
    pub transfer: Memcpy,
    to: Residence,
    from: Residence,
}

/// The bytes from a box's first to just past its last. Saturating makes an overflow fail the check of the range.
pub(super) fn span(side: Pitched, extent: Extent) -> u64 {
    let slices = side.slice_pitch.saturating_mul(extent.depth - 1);
    slices.saturating_add(side.row_pitch.saturating_mul(extent.height - 1)).saturating_add(extent.width)
}

/// Whether a synchronous call that touches only device memory should return before it is done, as NVIDIA's does. That
/// matters only behind other work, which may be waiting for this thread. Otherwise finishing first is kinder to the
/// many programs that go on to use the memory from another stream.
pub(super) fn may_leave_running(stream: &Stream) -> bool {
    !stream.driver().try_synchronize() && !stream.is_capturing()
}

impl Memory {
    /// A copy of consecutive bytes, or `None` if there are none.
    #[inline]
    pub fn plan_linear(&self, to: (Address, Claim), from: (Address, Claim), bytes: u64) -> Result<Option<Plan>> {
        if bytes == 0 {
            return Ok(None);
        }
        let (to_side, from_side) = (Pitched::linear(to.0), Pitched::linear(from.0));
        let table = self.table.read();
        Ok(Some(Plan {
            to: table.reach(to.0, bytes, to.1, Access::ReadWrite)?,
            from: table.reach(from.0, bytes, from.1, Access::Read)?,
            transfer: Memcpy { to: to_side, from: from_side, extent: Extent::linear(bytes), staging: None },
        }))
    }
}

impl Plan {
    /// # Safety
    /// Whatever pageable memory the copy names is valid for it, during this call or, in a capture, at every launch.
    #[inline]
    pub unsafe fn submit(mut self, stream: &Stream, completion: Completion) -> Result {
        let is_on_host = |residence| matches!(residence, Residence::Pageable | Residence::Pinned);
        let returns_at_once = match (completion, self.to, self.from) {
            (Completion::Synchronous, Residence::Device, Residence::Device) => may_leave_running(stream),
            (Completion::Synchronous, ..) => false,
            _ if stream.is_capturing() => true,
            (_, to, from) if to == Residence::Pageable || (is_on_host(to) && is_on_host(from)) => false,
            (_, _, Residence::Pageable) => {
                let is_staged = self.transfer.extent.bytes() <= MAX_STAGED && !stream.driver().is_settled();
                if is_staged {
                    // SAFETY: the source is pageable, and the caller vouches for it.
                    unsafe { self.stage() };
                }
                is_staged
            }
            _ => true,
        };
        let command = Command::Memcpy(self.transfer);
        // SAFETY: CUDA's memory was checked and is not freed under pending work; pageable memory is used only now.
        unsafe { if returns_at_once { stream.enqueue(command) } else { stream.run(command) } }
    }

    /// Makes the copy read from a snapshot of its source.
    ///
    /// # Safety
    /// The source is host memory, and valid.
    unsafe fn stage(&mut self) {
        let Memcpy { from, extent, .. } = self.transfer;
        let mut snapshot = Vec::with_capacity(extent.bytes() as usize);
        for row in (0..extent.depth).flat_map(|z| (0..extent.height).map(move |y| from.row(y, z))) {
            // SAFETY: the caller vouches for every row.
            snapshot.extend_from_slice(unsafe { std::slice::from_raw_parts(row as *const u8, extent.width as usize) });
        }
        let snapshot = Arc::<[u8]>::from(snapshot);
        let address = snapshot.as_ptr() as Address;
        self.transfer.from = Pitched { address, row_pitch: extent.width, slice_pitch: extent.width * extent.height };
        self.transfer.staging = Some(snapshot);
    }
}
