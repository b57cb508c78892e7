//! Races of a memcpy or memset with work that was submitted to another stream.
//!
//! They are judged when the command is submitted. It is compared with the ranges of the region's recent copies, and with
//! the epochs that concurrent kernels have left in shadow memory. A kernel's accesses that come later are compared with
//! the command's range by the kernel's own checks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use understudy_backend::Address;

use crate::order::StreamOp;
use crate::region::{RangeAccess, Region};
use crate::report::{Finding, Rule};
use crate::sanitizer::Sanitizer;
use crate::shadow::{PAGE, WORD, split_range};

/// The other side of a race.
struct RacingAccess {
    address: Address,
    description: String,
}

impl Sanitizer {
    /// Checks one side of a command for races, and records it. Gives its region, unless it is pageable host memory.
    pub(super) fn record_range_access(&self, access: &RangeAccess) -> Option<Arc<Region>> {
        let region = self.regions.find_live(access.footprint.side.address)?;
        self.check_registration(&region);

        let floor = self.order.floor();
        let mut uses = region.uses.lock();
        uses.copies.retain(|copy| copy.operation.number > floor);
        let mut race = uses.copies.iter().find_map(|copy| race_with_copy(access, copy));
        uses.add_copy(access.clone());
        region.copies_version.fetch_add(1, Ordering::Release);
        let has_concurrent_launch = uses.launches.iter().any(|launch| launch.is_concurrent_with(&access.operation));
        drop(uses);

        if race.is_none() && has_concurrent_launch {
            race = self.race_with_kernel(access, &region);
        }
        if let Some(RacingAccess { address, description }) = race {
            let summary = format!("a copy's or memset's {} is not ordered with another stream's access", access.noun());
            let finding = Finding::at_call(Rule::StreamRace, summary, &access.operation.stack);
            self.report(finding.with_note(description).with_note(region.describe_address(address)));
        }
        if access.is_write {
            self.pinned_sources.forget_overlapping(access.footprint);
        }
        Some(region)
    }

    /// Scans the shadow of the command's bytes for a plain access by a concurrent launch.
    fn race_with_kernel(&self, access: &RangeAccess, region: &Region) -> Option<RacingAccess> {
        let start = region.range.start;
        let rows =
            access.footprint.rows().map(|row| row.start - start..row.end.min(region.range.end).saturating_sub(start));
        // The blocks of the last launch that was looked up and found to be ordered. Neighbouring words mostly have the same.
        let mut ordered_blocks = 0..0;
        let mut concurrent_launch = |block: u32| -> Option<Arc<StreamOp>> {
            if ordered_blocks.contains(&block) {
                return None;
            }
            match self.order.launch_of(block) {
                Some(launch) if launch.is_concurrent_with(&access.operation) => return Some(launch),
                Some(launch) => ordered_blocks = launch.blocks.clone(),
                None => ordered_blocks = block..block + 1,
            }
            None
        };

        for (number, part) in rows.flat_map(|row| split_range(row, PAGE)) {
            let page = region.shadow.lock_page(number);
            let cells = page.cells.iter().skip((part.start / WORD) as usize);
            for ((word, bytes), cell) in split_range(part, WORD).zip(cells) {
                let byte_mask = (1 << bytes.end) - (1 << bytes.start);
                for (epoch, is_write) in [(cell.write, true), (cell.read, false)] {
                    if (is_write || access.is_write)
                        && epoch.byte_mask() & byte_mask != 0
                        && epoch.kind().is_non_atomic()
                        && let Some(launch) = concurrent_launch(epoch.block)
                    {
                        let address = start + number * PAGE + word * WORD;
                        return Some(RacingAccess { address, description: launch.describe_access(epoch, is_write) });
                    }
                }
            }
        }
        None
    }
}

fn race_with_copy(access: &RangeAccess, other: &RangeAccess) -> Option<RacingAccess> {
    if !(access.is_write || other.is_write) || !access.operation.is_concurrent_with(&other.operation) {
        return None;
    }
    let address = access.footprint.overlap(other.footprint)?;
    Some(RacingAccess { address, description: other.describe() })
}
