//! What a block's taints stand for, as origins do in MemorySanitizer.
//!
//! A taint names one element of one read: it is `MAX_GROUP_ELEMENTS` times the read's number, counting from 1, plus the
//! element's index. The taint 0 is that of an initialised value.

use smallvec::SmallVec;
use understudy_ir::instrument::MAX_GROUP_ELEMENTS;

use crate::report::Finding;

/// Further reads count as reads of initialised memory.
const MAX_READS: usize = 1 << 16;
/// The strictest alignment of a field. Padding lies in one aligned range of this size with the field before it.
pub const PADDING_WINDOW: u32 = 16;

/// Whether an uninitialised byte may be a structure's padding, because an initialised one precedes it closely.
/// `initialised` has a bit for each byte of the [`PADDING_WINDOW`] that holds `offset`.
pub fn may_be_padding(offset: u64, initialised: u64) -> bool {
    initialised & ((1 << (offset % u64::from(PADDING_WINDOW))) - 1) != 0
}

/// A thread's run of an access group in which some elements were uninitialised.
pub struct UninitialisedRead {
    pub point: u32,
    pub thread: u32,
    pub root: u64,
    pub is_shared: bool,
    /// A bit for each element that may be padding.
    padding: u32,
    /// The elements that found a tainted value in shared memory: each one's index, and that value's taint.
    inherited: SmallVec<[(u8, u32); 2]>,
}

impl UninitialisedRead {
    pub fn new(point: u32, thread: u32, root: u64, is_shared: bool) -> UninitialisedRead {
        UninitialisedRead { point, thread, root, is_shared, padding: 0, inherited: SmallVec::new() }
    }
}

/// The element of a read that first met the uninitialised memory.
pub struct TaintOrigin<'a> {
    pub read: &'a UninitialisedRead,
    pub element: usize,
}

impl TaintOrigin<'_> {
    pub fn may_be_padding(&self) -> bool {
        self.read.padding >> self.element & 1 != 0
    }
}

#[derive(Default)]
pub struct TaintTable {
    reads: Vec<UninitialisedRead>,
    /// Findings of reads in shared memory, each with its read's line. They wait until the block stops, since the missing
    /// write may yet come and show that the bug is a race.
    pub postponed: Vec<(u32, Finding)>,
}

fn read_index(taint: u32) -> usize {
    taint as usize / MAX_GROUP_ELEMENTS - 1
}

fn element_index(taint: u32) -> usize {
    taint as usize % MAX_GROUP_ELEMENTS
}

impl TaintTable {
    pub(super) fn clear(&mut self) {
        self.reads.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.reads.is_empty()
    }

    /// Gives the taint of the read's first element, unless the table is full.
    pub fn add_read(&mut self, read: UninitialisedRead) -> Option<u32> {
        if self.reads.len() == MAX_READS {
            return None;
        }
        self.reads.push(read);
        Some((self.reads.len() * MAX_GROUP_ELEMENTS) as u32)
    }

    /// Records an uninitialised element of the read that has `first_taint`. `stored_taint` is that of the value which it
    /// found in shared memory, or 0.
    pub fn add_element(&mut self, first_taint: u32, element: usize, may_be_padding: bool, stored_taint: u32) {
        let read = &mut self.reads[read_index(first_taint)];
        read.padding |= u32::from(may_be_padding) << element;
        if stored_taint != 0 {
            read.inherited.push((element as u8, stored_taint));
        }
    }

    /// One step is enough, since shared memory holds only the taints of origins.
    fn origin_taint(&self, taint: u32) -> u32 {
        let inherited = &self.reads[read_index(taint)].inherited;
        match inherited.iter().find(|&&(element, _)| usize::from(element) == element_index(taint)) {
            Some(&(_, stored_taint)) => stored_taint,
            None => taint,
        }
    }

    pub fn origin(&self, taint: u32) -> TaintOrigin<'_> {
        let origin = self.origin_taint(taint);
        TaintOrigin { read: &self.reads[read_index(origin)], element: element_index(origin) }
    }

    /// The taint that a value leaves in shared memory. What has been through arithmetic is no longer taken for padding.
    pub fn taint_to_store(&mut self, taint: u32, is_computed: bool) -> u32 {
        let origin = self.origin_taint(taint);
        if is_computed {
            self.reads[read_index(origin)].padding &= !(1 << element_index(origin));
        }
        origin
    }
}
