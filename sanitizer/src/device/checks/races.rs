//! Data races: checks an access to a word against the word's shadow cell, and updates the cell, in FastTrack's manner.
//!
//! Two accesses race if they conflict and neither happens before the other, which the block's clocks decide. They
//! conflict if they are by different threads, have a byte in common, and are of kinds that this table marks:
//!
//! | | Plain write | Accumulating atomic | Other atomic or volatile write |
//! |---|---|---|---|
//! | Plain read | yes | yes | no |
//! | Volatile read of shared memory | yes | no | no |
//! | Plain write | if the values differ | yes | yes |
//! | Atomic or volatile write | yes | no | no |

use understudy_ir::LANES;
use understudy_ir::instrument::{AccessGroup, ElementAccess};

use crate::device::access::{WORD_BYTES, describe_access};
use crate::device::context::CheckContext;
use crate::device::launch::RepeatKey;
use crate::device::state::{EarlierAccess, WarpClock};
use crate::report::Rule;
use crate::shadow::{AccessKind, Epoch, ShadowCell};

/// Whether a cell's reader is at least as likely as a new one to be unordered with a later writer: it is of the same time,
/// of another warp, or of another block of this launch.
#[inline(always)]
fn is_worth_keeping(old: Epoch, new: Epoch, clock: WarpClock) -> bool {
    let is_in_other_warp = || (old.thread() ^ new.thread()) >= LANES as u32;
    !clock.is_after(old)
        && if old.block == new.block {
            old.time == new.time || is_in_other_warp()
        } else {
            old.block >= clock.first_block
        }
}

/// Whether two values are equal in the bytes of a mask.
fn agree_in_bytes(first: u32, second: u32, byte_mask: u32) -> bool {
    let differences = (first ^ second).to_le_bytes();
    (0..WORD_BYTES as usize).all(|byte| byte_mask >> byte & 1 == 0 || differences[byte] == 0)
}

impl CheckContext<'_> {
    /// Whether an earlier access is by another thread to some of the same bytes, and does not happen before this one.
    #[inline(always)]
    fn is_unordered(&mut self, earlier: EarlierAccess, current: Epoch, clock: WarpClock) -> bool {
        !clock.is_after(earlier.epoch)
            && earlier.epoch.byte_mask() & current.byte_mask() != 0
            && !earlier.epoch.is_by_same_thread(current)
            && !self.block.clocks.happens_before(self.launch, earlier, current)
    }

    /// Records a read, and gives the write that it races with, if any.
    #[inline(always)]
    pub(super) fn record_read(
        &mut self,
        cell: &mut ShadowCell,
        read: Epoch,
        clock: WarpClock,
    ) -> Option<EarlierAccess> {
        let write = EarlierAccess { epoch: cell.write, is_write: true };
        let is_plain = read.kind() == AccessKind::Plain;
        let last_read = cell.read;
        let may_keep_last = is_worth_keeping(last_read, read, clock);
        if is_plain && !(may_keep_last && read.byte_mask() & !last_read.byte_mask() == 0) {
            cell.read = read;
        }
        if clock.is_after(write.epoch) {
            return None;
        }
        let conflicts = match write.epoch.kind() {
            AccessKind::Plain => true,
            AccessKind::Accumulate => is_plain,
            AccessKind::Flag | AccessKind::SameValue => false,
        };
        (conflicts && self.is_unordered(write, read, clock)).then_some(write)
    }

    /// Records a write, and gives an access that it races with, if any. `value` has the bytes in their places in the word.
    #[inline(always)]
    pub(super) fn record_write(
        &mut self,
        cell: &mut ShadowCell,
        write: Epoch,
        value: u32,
        clock: WarpClock,
    ) -> Option<EarlierAccess> {
        let was_last_reader = cell.read.is_by_same_thread(write);
        if write.kind() == AccessKind::Plain
            && clock.is_after(cell.write)
            && (was_last_reader || clock.is_after(cell.read))
        {
            cell.write = write;
            cell.value = value;
            return None;
        }
        self.record_contended_write(cell, write, value, clock)
    }

    /// The slow path of [`CheckContext::record_write`], where other threads may be at the word too.
    #[inline(never)]
    fn record_contended_write(
        &mut self,
        cell: &mut ShadowCell,
        write: Epoch,
        value: u32,
        clock: WarpClock,
    ) -> Option<EarlierAccess> {
        let last_write = EarlierAccess { epoch: cell.write, is_write: true };
        let last_read = EarlierAccess { epoch: cell.read, is_write: cell.has_displaced_write() };
        let is_plain = write.kind().is_non_atomic();
        let was_plain = cell.write.kind().is_non_atomic();
        let common_bytes = cell.write.byte_mask() & write.byte_mask();

        let mut race = None;
        if (is_plain || was_plain) && self.is_unordered(last_write, write, clock) {
            if is_plain && was_plain && agree_in_bytes(cell.value, value, common_bytes) {
                cell.write.mark_same_value();
                return None;
            }
            race = Some(last_write);
        }

        // Threads that write the same values to a word byte by byte replace each other's epochs, so the value that this
        // write repeats may have been forgotten.
        let may_repeat_value = is_plain && cell.write.kind() == AccessKind::SameValue && common_bytes == 0;
        let conflicts_with_read =
            if last_read.is_write { !is_plain } else { write.kind() != AccessKind::Flag && !may_repeat_value };
        if conflicts_with_read && self.is_unordered(last_read, write, clock) {
            race = race.or(Some(last_read));
        }

        // A thread that zeroes a counter and then adds to it would otherwise hide the zeroing from all that add later.
        let may_still_race = cell.write.block >= clock.ordered_below || !clock.is_after(cell.write);
        if !is_plain && cell.write.kind() == AccessKind::Plain && may_still_race {
            cell.displace_write();
        }
        cell.write = write;
        cell.value = value;
        race
    }

    /// Reports that a lane's access races with an earlier one. `space` names the memory.
    #[cold]
    pub(super) fn report_race(
        &mut self,
        group: &AccessGroup,
        element: &ElementAccess,
        lane: usize,
        earlier: EarlierAccess,
        space: &str,
        describe_address: &dyn Fn() -> String,
    ) {
        let (other_launch, rule, whose) = if self.operation.blocks.contains(&earlier.epoch.block) {
            (Some(self.operation.clone()), Rule::DataRace, "thread")
        } else {
            (self.block.clocks.concurrent_launch(self.launch, earlier.epoch.block), Rule::StreamRace, "stream")
        };
        let Some(other_launch) = other_launch else { return };
        let Some(other) = other_launch.locate_access(earlier.epoch) else { return };
        if !earlier.is_write {
            // If that read found the memory uninitialised, it was only because it ran before this write.
            self.block.taints.postponed.retain(|&(line, _)| line != other.line);
        }
        let key = RepeatKey(element.line.min(other.line), element.line.max(other.line));
        self.report_once(rule, key, || {
            let access = describe_access(group.action, element.bytes, space);
            let own = self.lane_location(lane, element.line);
            own.finding(rule, format!("{access} is not ordered with another {whose}'s access"))
                .with_key_pair(own.key(), other.key())
                .with_note(other_launch.describe_access(earlier.epoch, earlier.is_write))
                .with_note(describe_address())
        });
    }
}
