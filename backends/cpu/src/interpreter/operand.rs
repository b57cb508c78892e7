//! How a micro-op names a lane vector, so that one decoded program serves every warp on every thread.

use understudy_backend::lanes::LaneVector;

/// Where a lane vector is: an [`Area`] in the low bits, and an offset above them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Operand(u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Area {
    /// The warp's frame, with a spill slot for each value that is live across basic blocks.
    Frame,
    /// Where results that belong in the frame are computed. With all lanes active that is the frame itself. Otherwise
    /// it is a spare one, from which the active lanes are copied at the end of the basic block.
    Staged,
    Scratch,
    Constants,
    /// The running warp's thread indices.
    Threads,
}

const AREA_BITS: u32 = 3;
/// A power of two, so that looking an area up needs no bounds check.
const AREA_TABLE: usize = 1 << AREA_BITS;

impl Operand {
    /// Offsets are below this.
    pub const OFFSET_LIMIT: u32 = 1 << (u32::BITS - AREA_BITS);

    pub fn new(area: Area, offset: u32) -> Operand {
        Operand(offset << AREA_BITS | area as u32)
    }

    #[inline(always)]
    pub fn is_in(self, area: Area) -> bool {
        self.0 as usize % AREA_TABLE == area as usize
    }

    /// Its lane vector, given the start of its area.
    #[inline(always)]
    pub fn vector_in(self, start: *mut u8) -> LaneVector {
        LaneVector(start.wrapping_add((self.0 >> AREA_BITS) as usize))
    }
}

/// The start of each [`Area`], for the running warp.
#[derive(Clone, Copy)]
pub struct Areas([*mut u8; AREA_TABLE]);

impl Areas {
    #[inline(always)]
    pub fn new(starts: [(Area, *mut u8); 5]) -> Areas {
        let mut areas = Areas([std::ptr::null_mut(); AREA_TABLE]);
        for (area, start) in starts {
            areas.0[area as usize] = start;
        }
        areas
    }

    #[inline(always)]
    pub fn vector(&self, operand: Operand) -> LaneVector {
        operand.vector_in(self.0[operand.0 as usize % AREA_TABLE])
    }
}
