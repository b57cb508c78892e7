//! The checks of memcpys and memsets: for races, for uninitialised bytes, and for a pinned source that changes too soon.
//!
//! Races depend on no timing, so they are judged when a command is submitted. Which bytes are initialised depends on the
//! work before the command, so that is judged and updated by a callback, when the queue gets there.

use std::sync::Arc;

use understudy_backend::{Address, Memcpy, Memset, Queue, Result, Word};
use understudy_options::checks::Check;

use crate::footprint::Footprint;
use crate::order::{StreamOp, VectorClock};
use crate::region::{RangeAccess, Region};
use crate::report::{Finding, Rule};
use crate::sanitizer::Sanitizer;
use crate::wording::count;

/// The padding in a structure is shorter than this.
const LONGER_THAN_PADDING: u64 = 16;

impl Sanitizer {
    /// `queue` is the back end's, to which the copy is about to go.
    ///
    /// # Safety
    /// The copy must be valid, as [`Queue::submit`] requires.
    pub(super) unsafe fn check_memcpy(
        &'static self,
        operation: Arc<StreamOp>,
        copy: &Memcpy,
        queue: &dyn Queue,
    ) -> Result<()> {
        let access = |side, is_write| RangeAccess {
            operation: Arc::clone(&operation),
            footprint: Footprint { side, extent: copy.extent },
            is_write,
        };
        let read = access(copy.from, false);
        let write = access(copy.to, true);
        let source = self.record_range_access(&read);
        let target = self.record_range_access(&write);
        if let Some(source) = &source
            && self.must_stay_unchanged(&read, source)
        {
            // SAFETY: a valid copy's source is readable, and `must_stay_unchanged` has found that it is host memory.
            unsafe { self.pinned_sources.add(&read, source) };
        }
        if !self.has(Check::Init) {
            return Ok(());
        }

        let is_to_host = target.as_ref().is_none_or(|region| region.kind.is_host_memory());
        let source = source.filter(|region| region.tracks_initialisation());
        let target = target.filter(|region| region.tracks_initialisation());
        match (source, target) {
            (Some(source), Some(target)) => {
                queue.add_callback(Box::new(move || copy_shadow(&source, read.footprint, &target, write.footprint)))
            }
            (None, Some(target)) => queue.add_callback(Box::new(move || initialise(&target, write.footprint))),
            (Some(source), None) if is_to_host => {
                queue.add_callback(Box::new(move || self.check_initialised(&read, &source)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_memset(&self, operation: Arc<StreamOp>, memset: &Memset, queue: &dyn Queue) -> Result<()> {
        let footprint = Footprint { side: memset.to, extent: memset.extent };
        match self.record_range_access(&RangeAccess { operation, footprint, is_write: true }) {
            Some(region) if self.has(Check::Init) && region.tracks_initialisation() => {
                queue.add_callback(Box::new(move || initialise(&region, footprint)))
            }
            _ => Ok(()),
        }
    }

    /// Records a stream's write of a value.
    pub(super) fn initialise_word(&self, address: Address, value: Word) {
        if let Some(region) = self.regions.find_live(address) {
            let offset = address - region.range.start;
            let bytes = if matches!(value, Word::U32(_)) { 4 } else { 8 };
            region.shadow.initialise(offset..offset + bytes);
        }
    }

    /// Reports a copy to the host of which nothing is initialised. A program may well fetch a buffer of which a kernel has
    /// filled only a part, and ignore the rest, so only `strict` reports that.
    fn check_initialised(&self, read: &RangeAccess, region: &Region) {
        let start = region.range.start;
        let mut gap_bytes = 0;
        let mut first_gap = None;
        let mut first_long_gap = None;
        for row in read.footprint.rows() {
            for gap in region.shadow.uninitialised_ranges(row.start - start..row.end - start) {
                gap_bytes += gap.end - gap.start;
                first_gap.get_or_insert(gap.start);
                if gap.end - gap.start >= LONGER_THAN_PADDING {
                    first_long_gap.get_or_insert(gap.start);
                }
            }
        }
        let bytes = read.footprint.extent.bytes();
        let reported = if gap_bytes == bytes { first_gap } else { first_long_gap.filter(|_| self.has(Check::Strict)) };
        if let Some(offset) = reported {
            let summary =
                format!("{gap_bytes} of the {} that a copy brings to the host were never set", count(bytes, "byte"));
            let finding = Finding::at_call(Rule::UninitialisedCopy, summary, &read.operation.stack);
            self.report(finding.with_note(region.describe_address(start + offset)));
        }
    }

    /// Whether a copy reads pinned memory that no pending work may rightly change.
    fn must_stay_unchanged(&self, read: &RangeAccess, region: &Region) -> bool {
        if !self.has(Check::Race) || !region.kind.is_host_memory() || read.operation.clock.has_unknown_order {
            return false;
        }
        let floor = self.order.floor();
        let uses = region.uses.lock();
        let changes_it = |copy: &RangeAccess| copy.is_write && copy.footprint.overlap(read.footprint).is_some();
        uses.last_evicted <= floor && !uses.copies.iter().any(changes_it)
    }

    /// Checks the sources of the copies that `clock` covers, as the host is about to learn that they are over.
    pub(super) fn check_pinned_sources(&self, clock: &VectorClock) {
        for source in self.pinned_sources.take_changed(clock, self.order.floor()) {
            let summary = "the host changed a pinned buffer before it had waited for a copy from it";
            let finding = Finding::at_call(Rule::BufferChanged, summary, &source.read.operation.stack);
            self.report(finding.with_note(source.region.describe_address(source.read.footprint.side.address)));
        }
    }
}

fn initialise(region: &Region, written: Footprint) {
    let start = region.range.start;
    for row in written.rows() {
        region.shadow.initialise(row.start - start..row.end - start);
    }
}

/// Initialises the bytes of the target that are copied from initialised ones. The others stay as they were.
fn copy_shadow(source: &Region, read: Footprint, target: &Region, written: Footprint) {
    for (source_row, target_row) in read.rows().zip(written.rows()) {
        let from = source_row.start - source.range.start;
        let to = target_row.start - target.range.start;
        let width = target_row.end - target_row.start;
        let mut done = 0;
        for gap in source.shadow.uninitialised_ranges(from..from + width) {
            target.shadow.initialise(to + done..to + (gap.start - from));
            done = gap.end - from;
        }
        target.shadow.initialise(to + done..to + width);
    }
}
