//! Memsets.

use understudy_backend::{Access, Address, Command, Extent, Memset, Pattern, Pitched};

use super::Memory;
use super::allocation::{Claim, Residence};
use super::copy::{Completion, may_leave_running, span};
use crate::{Result, Stream, require};

/// A memset as the program states it.
#[derive(Clone, Copy, Debug)]
pub struct MemsetRequest {
    pub address: Address,
    pub pitch: u64,
    pub pattern: Pattern,
    /// In patterns.
    pub width: u64,
    pub height: u64,
}

impl Memory {
    /// The checked command, or `None` if it sets nothing.
    pub fn plan_fill(&self, memset: MemsetRequest) -> Result<Option<Memset>> {
        Ok(self.check_fill(memset)?.map(|(fill, _)| fill))
    }

    pub fn fill(&self, stream: &Stream, memset: MemsetRequest, completion: Completion) -> Result {
        let Some((fill, residence)) = self.check_fill(memset)? else { return Ok(()) };
        let returns_at_once =
            completion == Completion::InStream || (residence == Residence::Device && may_leave_running(stream));
        // SAFETY: the range is in a live allocation, and freeing that waits for pending work.
        unsafe {
            if returns_at_once { stream.enqueue(Command::Memset(fill)) } else { stream.run(Command::Memset(fill)) }
        }
    }

    fn check_fill(
        &self,
        MemsetRequest { address, pitch, pattern, width, height }: MemsetRequest,
    ) -> Result<Option<(Memset, Residence)>> {
        if width == 0 || height == 0 {
            return Ok(None);
        }
        let extent = Extent { width: width.saturating_mul(pattern.bytes()), height, depth: 1 };
        let to = Pitched { address, row_pitch: if height == 1 { 0 } else { pitch }, slice_pitch: 0 };
        require(height == 1 || pitch >= extent.width, "the pitch is less than the width")?;
        require((address | to.row_pitch).is_multiple_of(pattern.bytes()), "a row is not aligned to the elements")?;
        let residence = self.table.read().reach(address, span(to, extent), Claim::Device, Access::ReadWrite)?;
        let extent = if pitch == extent.width { Extent::linear(extent.bytes()) } else { extent };
        Ok(Some((Memset { to, extent, pattern }, residence)))
    }
}
