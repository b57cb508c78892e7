//! Reads of uninitialised memory, and the uses that make such a read a bug.
//!
//! As in MemorySanitizer, the read itself is no finding. It hands the kernel a *taint*, which the instrumentation carries
//! along with every value that is computed from what was read. The read is reported when a tainted value is written to
//! global memory, chooses an address or decides a branch.
//!
//! ```text
//! a = in[i];          in[i] is uninitialised. The read is recorded as the block's first, so `a` gets the taint 32
//! b = a + 1;          `b` has the taint 32 too, with no call of the sanitizer
//! tile[t] = b;        the bytes of tile[t] become uninitialised, and its word keeps the taint 32
//! c = tile[t];        the second read: `c` gets the taint 64, whose origin is 32
//! out[i] = c;         a finding, at the line of the origin: `a = in[i]`
//! ```
//!
//! There are two exceptions. CUB computes on whatever is in the unused part of a tile and then drops the result, so a value
//! whose origin is in shared memory may choose an address or a branch, unless global memory is at stake. And what may be a
//! structure's padding may be copied.

use understudy_backend::lanes::Operands;
use understudy_ir::Space;
use understudy_ir::instrument::{AccessGroup, ElementAccess, ValueUse};

use crate::device::access::{WarpAccess, describe_shared_offset};
use crate::device::context::CheckContext;
use crate::device::launch::RepeatKey;
use crate::device::state::UninitialisedRead;
use crate::report::Rule;
use crate::wording::count;

/// The root from which an element has this offset in shared memory.
fn shared_root(element: &ElementAccess, offset: u32) -> u64 {
    u64::from(offset).wrapping_sub(element.offset as u64)
}

impl CheckContext<'_> {
    /// Taints the element with this index in one lane.
    #[cold]
    pub(super) fn taint_global_read(&mut self, access: &mut WarpAccess, lane: usize, index: usize, is_padding: bool) {
        let read = UninitialisedRead::new(access.point, self.warp.thread(lane), access.roots()[lane], false);
        self.taint_element(access, read, lane, index, is_padding, 0);
    }

    /// The same in shared memory, where the word may have a `stored_taint` from the value that was written to it.
    #[cold]
    pub(super) fn taint_shared_read(
        &mut self,
        access: &mut WarpAccess,
        lane: usize,
        index: usize,
        offset: u32,
        is_padding: bool,
        stored_taint: u32,
    ) {
        let root = shared_root(&access.group.elements[index], offset);
        let read = UninitialisedRead::new(access.point, self.warp.thread(lane), root, true);
        self.taint_element(access, read, lane, index, is_padding, stored_taint);
    }

    /// A lane's elements share one record, so `read` is only added for the first that is uninitialised.
    fn taint_element(
        &mut self,
        access: &mut WarpAccess,
        read: UninitialisedRead,
        lane: usize,
        index: usize,
        is_padding: bool,
        stored_taint: u32,
    ) {
        let first_taint = access.first_taint(lane);
        if *first_taint == 0 {
            let Some(taint) = self.block.taints.add_read(read) else { return };
            *first_taint = taint;
        }
        self.block.taints.add_element(*first_taint, index, is_padding, stored_taint);
        *access.uninitialised_elements(lane) |= 1 << index;
    }

    /// The taint that an atomic update leaves in an uninitialised word of shared memory.
    #[cold]
    pub(super) fn taint_shared_update(&mut self, access: &WarpAccess, lane: usize, offset: u32, word: usize) -> u32 {
        let stored_taint = self.block.shared.taints[word];
        if stored_taint != 0 {
            return stored_taint;
        }
        let root = shared_root(&access.group.elements[0], offset);
        let read = UninitialisedRead::new(access.point, self.warp.thread(lane), root, true);
        self.block.taints.add_read(read).unwrap_or(0)
    }

    /// An atomic update of global memory both reads it and stores the result, so it is reported at once.
    #[cold]
    pub(super) fn report_uninitialised_update(
        &self,
        element: &ElementAccess,
        lane: usize,
        describe_address: &dyn Fn() -> String,
    ) {
        self.report_once(Rule::UninitialisedRead, RepeatKey::line(element.line), || {
            let size = count(element.bytes.into(), "byte");
            let summary = format!("atomic update of {size} of global memory that was never set");
            self.lane_location(lane, element.line)
                .finding(Rule::UninitialisedRead, summary)
                .with_note(describe_address())
        });
    }

    /// A tainted value is written to global memory.
    #[cold]
    pub(super) fn check_tainted_store(
        &mut self,
        taint: u32,
        group: &AccessGroup,
        element: &ElementAccess,
        lane: usize,
    ) {
        if group.is_computed || !self.block.taints.origin(taint).may_be_padding() {
            self.report_tainted(taint, "is written to global memory", element.line, lane);
        }
    }

    /// Values that may be tainted choose an address or decide a branch.
    pub(super) fn check_use(&mut self, operands: &Operands, how: ValueUse) {
        let taints = operands.arg_vector::<u32>(0);
        if self.block.taints.is_empty() {
            return;
        }
        let (effect, affects_global) = match how {
            ValueUse::Address(space) => ("chooses an address", space == Space::Global),
            ValueUse::Branch { guards_write } => ("decides a branch", guards_write),
        };
        for lane in operands.lanes() {
            let taint = taints[lane];
            if taint != 0 && (affects_global || !self.block.taints.origin(taint).read.is_shared) {
                self.report_tainted(taint, effect, self.warp.line(), lane);
            }
        }
    }

    /// Reports the origin of a taint, whose value has this `effect` in a lane at a line.
    fn report_tainted(&mut self, taint: u32, effect: &str, line: u32, lane: usize) {
        let origin = self.block.taints.origin(taint);
        let read = origin.read;
        let group = self.launch.kernel.access_group(read.point);
        let element = &group.elements[origin.element];
        if !self.launch.is_new_finding(Rule::UninitialisedRead, RepeatKey::line(element.line)) {
            return;
        }
        let space = if read.is_shared { "shared" } else { "global" };
        let summary = format!("read of {} of {space} memory that was never set", count(element.bytes.into(), "byte"));
        let finding = self
            .thread_location(Some(read.thread), element.line)
            .finding(Rule::UninitialisedRead, summary)
            .with_note(format!("what comes of it {effect} at {}", self.lane_location(lane, line)));
        let address = read.root.wrapping_add_signed(element.offset);
        if read.is_shared {
            let finding = finding.with_note(describe_shared_offset(group, address as u32));
            self.block.taints.postponed.push((element.line, finding));
        } else if let Some(region) = self.sanitizer.regions.find(address) {
            self.sanitizer.report(finding.with_note(region.describe_address(address)));
        } else {
            self.sanitizer.report(finding);
        }
    }

    /// Reports the reads of shared memory that have not turned out to be races, as the block stops.
    pub fn report_postponed(&mut self) {
        for (_, finding) in self.block.taints.postponed.drain(..) {
            self.sanitizer.report(finding);
        }
    }
}
