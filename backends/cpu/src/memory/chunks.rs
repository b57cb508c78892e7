//! Memory in the unit in which a GPU maps it. It starts as zeros, is committed as it is touched, and faults once it has
//! been dropped.
//!
//! Each mapping has a margin at both ends, because on a GPU a kernel that steps just outside its buffer usually goes
//! unnoticed, and programs rely on that unawares. The margins of neighbours touch, so that the system joins their
//! mappings: a process runs out of those near 65,000.

use std::ops::Range;

use understudy_backend::Address;

use super::layout::Zone;
use super::space::AddressSpace;
use crate::sys::pages::{self, HUGE_PAGE, PageSize, Protection};

pub const CHUNK_BYTES: u64 = HUGE_PAGE;
const MARGIN: u64 = CHUNK_BYTES / 2;

/// Where chunks lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkPlace {
    Zone(Zone),
    /// Outside the window, for the API from before CUDA 3.2.
    Below4Gib,
}

pub struct Chunks {
    space: &'static AddressSpace,
    place: ChunkPlace,
    /// By the host's addresses, without the margins.
    range: Range<Address>,
}

impl Chunks {
    /// Maps enough chunks for `bytes`.
    pub fn map(space: &'static AddressSpace, place: ChunkPlace, bytes: u64) -> Option<Chunks> {
        let bytes = bytes.checked_next_multiple_of(CHUNK_BYTES)?;
        let padded = bytes.checked_add(2 * MARGIN)?;
        let start = match place {
            ChunkPlace::Zone(zone) => {
                // What is taken is aligned, so it includes the margin that lies before the next chunks.
                let start = space.free_addresses(zone).take(padded)?;
                // SAFETY: these addresses have just been taken, and nothing is mapped there.
                if unsafe { pages::replace(with_margins(start..start + bytes), Protection::ReadWrite) }.is_err() {
                    space.free_addresses(zone).add(start..start + padded);
                    return None;
                }
                start
            }
            ChunkPlace::Below4Gib => {
                // From the top down, since an executable that is not position-independent has its heap at the bottom.
                let mut steps = (1..=(1u64 << 32).checked_sub(padded)? / CHUNK_BYTES).rev();
                let first =
                    steps.find_map(|step| pages::map_at(step * CHUNK_BYTES - MARGIN, padded, Protection::ReadWrite))?;
                space.table.add_host_memory(first, padded);
                first + MARGIN
            }
        };
        let chunks = Chunks { space, place, range: start..start + bytes };
        advise(with_margins(chunks.range()), place);
        Some(chunks)
    }

    /// The host's addresses.
    #[inline]
    pub fn range(&self) -> Range<Address> {
        self.range.clone()
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Tells the system how to treat pages that have just been mapped.
pub fn advise(range: Range<Address>, place: ChunkPlace) {
    // Where huge pages are the system's default, each touched byte would cost 2 MiB.
    pages::prefer(range.clone(), PageSize::Small);
    if let ChunkPlace::Zone(Zone::Device(_) | Zone::Reservations) = place {
        pages::withhold_from_children(range);
    }
}

fn with_margins(range: Range<Address>) -> Range<Address> {
    range.start - MARGIN..range.end + MARGIN
}

impl Drop for Chunks {
    fn drop(&mut self) {
        let mapped = with_margins(self.range());
        match self.place {
            ChunkPlace::Zone(zone) => {
                // SAFETY: the mapping is this one's, and its owner has finished with it.
                if unsafe { self.space.unmap(mapped) }.is_ok() {
                    self.space.free_addresses(zone).add(self.range.start..self.range.end + 2 * MARGIN);
                }
            }
            ChunkPlace::Below4Gib => {
                self.space.table.remove(mapped.start);
                // SAFETY: the mapping is this one's, and its owner has finished with it.
                unsafe { pages::unmap(mapped) };
            }
        }
    }
}
