//! What a thread keeps from one block to the next, and what a parked block takes with it.

use understudy_ir::LANES;

use super::hooks::BlockHookSlot;
use crate::exec::{Buffer, ThreadIndices};
use crate::jit::Tier;
use crate::schedule::BlockScheduler;

/// What one thread needs to run blocks. It keeps its memory from one launch to the next.
#[derive(Default)]
pub struct Worker {
    pub(super) block: Box<BlockState>,
    pub(super) scratch: Buffer,
    pub(super) thread_indices: ThreadIndexTable,
}

/// A block that is waiting for another, or for the host.
pub struct ParkedBlock(pub(super) Box<BlockState>);

#[derive(Default)]
pub(super) struct BlockState {
    /// Its linear index in the grid.
    pub index: u64,
    /// See [`layout`](super::layout).
    pub memory: Buffer,
    pub scheduler: BlockScheduler,
    pub steps_interpreted: u64,
    /// Set if it began as the coroutines of one of the launch's variants, with which it must then go on.
    pub coroutines: Option<Tier>,
    pub hooks: BlockHookSlot,
}

/// The thread indices of each warp, for the last shape of block that was asked for.
#[derive(Default)]
pub(super) struct ThreadIndexTable {
    shape: [u32; 3],
    warps: Vec<ThreadIndices>,
}

impl ThreadIndexTable {
    #[inline]
    pub fn for_shape(&mut self, shape: [u32; 3]) -> &[ThreadIndices] {
        if self.shape != shape {
            self.compute(shape);
        }
        &self.warps
    }

    fn compute(&mut self, shape: [u32; 3]) {
        let [x, y, z] = shape;
        let index_of = |thread: u32| [thread % x, thread / x % y, thread / x / y];
        let warp =
            |first: u32| std::array::from_fn(|axis| std::array::from_fn(|lane| index_of(first + lane as u32)[axis]));
        self.warps = (0..x * y * z).step_by(LANES).map(warp).collect();
        self.shape = shape;
    }
}
