//! A kernel's `malloc` and `free`. Each allocation is a region of its own within the heap's backing memory.

use understudy_backend::Address;

use crate::device::context::CheckContext;
use crate::region::{Deallocation, Origin, RegionKind, describe_pointer};
use crate::report::Rule;

impl CheckContext<'_> {
    fn origin(&self, lane: usize) -> Origin {
        Origin::Kernel(self.lane_location(lane, self.warp.line()).to_string())
    }

    pub fn record_malloc(&self, lane: usize, address: Address, bytes: u64) {
        self.sanitizer.regions.add(address..address + bytes.max(1), RegionKind::Heap, self.origin(lane));
    }

    pub fn record_free(&self, lane: usize, address: Address) {
        self.sanitizer.regions.free(address, Deallocation::immediate(self.origin(lane)));
    }

    pub fn report_bad_free(&self, lane: usize, address: Address) {
        let region = self.sanitizer.regions.find(address);
        let (rule, summary) = match &region {
            Some(region) if region.kind == RegionKind::Heap && region.range.start == address => {
                (Rule::DoubleFree, "memory is freed twice")
            }
            _ => (Rule::InvalidFree, "a kernel frees a pointer that is not from a kernel's `malloc`"),
        };
        let finding = self.lane_location(lane, self.warp.line()).finding(rule, summary);
        self.sanitizer.report(finding.with_note(describe_pointer(address, region.as_deref())));
    }
}
