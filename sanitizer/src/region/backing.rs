//! The memory that the back end has given, and the quarantine that it goes through before it is given back.
//!
//! As in AddressSanitizer, freed memory is kept from reuse for a while, so that a stale pointer does not come to mean
//! another allocation. Addresses here are the host's.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use understudy_backend::Address;

const QUARANTINE_BYTES: u64 = 64 << 20;

/// Gives memory back to the back end.
pub type ReleaseFn = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct BackingMemory {
    /// The end of each range, by its start. Those in quarantine are among them.
    ends: BTreeMap<Address, Address>,
    /// The next to be released first.
    quarantine: VecDeque<(Range<Address>, ReleaseFn)>,
    quarantined_bytes: u64,
}

impl BackingMemory {
    pub fn add(&mut self, range: Range<Address>) {
        self.ends.insert(range.start, range.end);
    }

    pub fn remove(&mut self, start: Address) {
        self.ends.remove(&start);
    }

    pub fn contains(&self, address: Address) -> bool {
        self.ends.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// Adds a range to the quarantine, and releases the oldest ones until the rest fit.
    pub fn quarantine(&mut self, range: Range<Address>, release: ReleaseFn) {
        let bytes = range.end - range.start;
        self.quarantined_bytes += bytes;
        // One that is too large to keep should not take all the others with it.
        if bytes > QUARANTINE_BYTES {
            self.quarantine.push_front((range, release));
        } else {
            self.quarantine.push_back((range, release));
        }
        while self.quarantined_bytes > QUARANTINE_BYTES
            && let Some((range, release)) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -= range.end - range.start;
            self.remove(range.start);
            release();
        }
    }
}
