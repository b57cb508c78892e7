//! The dimensions of a launch.

use crate::device::limits;
use crate::{Result, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchGeometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// In bytes, for each block.
    pub dynamic_shared: u32,
}

fn within(sides: [u32; 3], most: [u32; 3]) -> bool {
    sides.into_iter().zip(most).all(|(side, most)| (1..=most).contains(&side))
}

pub(super) fn check_block(block: [u32; 3]) -> Result {
    require(within(block, limits::BLOCK), "a side of the block is zero or too long")
}

pub(super) fn check_grid(grid: [u32; 3]) -> Result {
    require(within(grid, limits::GRID), "a side of the grid is zero or too long")
}
