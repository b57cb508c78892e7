//! The contract between compiled CPU code and the runtime that calls it. Addresses are plain numbers here.
//!
//! A *row* holds one value for each lane of a warp, packed by its type; a row of predicates is one `u32` of bits.

use crate::{Function, Inst, LANES, Op, Trap, Type, WarpOp};

/// The entry of the fast form: `fn(&mut Context, count: u32)` runs `count` blocks along x from `block_index`.
pub const FAST_ENTRY: &str = "understudy_run_blocks";
/// A `u64` beside [`FAST_ENTRY`]: the bytes that it needs at [`Context::frame`] for each warp of a block.
pub const FAST_FRAME_BYTES: &str = "understudy_frame_bytes";
/// The entry of the general form: `fn(&mut Context, pc: u32, mask: u32, limit: u32)` runs the lanes of `mask` from
/// block `pc` until they diverge, poll, or reach a block that is the scheduler's or not below `limit`.
pub const GENERAL_ENTRY: &str = "understudy_run_lanes";

/// The program counter of lanes that have exited.
pub const EXITED: u32 = u32::MAX;
/// The size of the widest row, and the distance between those at [`Context::rows`].
pub const ROW_BYTES: u32 = 8 * LANES as u32;

/// Compiled code may read, and write back unchanged, this far outside shared and local memory on behalf of idle lanes.
pub const WINDOW_SLACK: u32 = 64 * 1024;

pub const fn row_bytes(ty: Type) -> u32 {
    ty.bits() * LANES as u32 / 8
}

/// What running code knows. In the fast form, `warp` and `block_index` are current only during a call of `execute`.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Context {
    pub parameters: u64,
    /// The module's table of global addresses.
    pub globals: u64,
    /// A `u32` that turns non-zero when the launch must end. Code reads it on backward edges, and returns.
    pub cancel: u64,
    /// `fn(&mut Context, site: u32, mask: u32)`: executes that site for those lanes, with its arguments and then its
    /// results at `rows`. It does not return from a fault. A site of [`trap_site`] is always one.
    pub execute: u64,
    pub rows: u64,
    /// For each warp, three `B32` rows: its threads' x, y and z.
    pub thread_indices: u64,
    pub shared: u64,
    /// The block's local memory: `local_bytes` for each lane of each warp.
    pub local: u64,
    /// Where values wait between blocks: the running warp's in the general form, and all warps' in the fast form.
    pub frame: u64,
    pub grid_size: [u32; 3],
    pub block_size: [u32; 3],
    pub block_index: [u32; 3],
    pub warp: u32,
    /// Static and dynamic together.
    pub shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes: u32,
    /// Where the general form leaves its lanes.
    pub stop: Stop,
}

/// Up to two groups of lanes, and the block that each is to run next.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Stop {
    pub pcs: [u32; 2],
    pub masks: [u32; 2],
    /// The block that they came from.
    pub from: u32,
}

pub const fn trap_site(trap: Trap) -> u32 {
    u32::MAX - trap as u32
}

/// Whether compiled code may leave this operation to the runtime.
pub fn is_site(op: Op) -> bool {
    op.access().is_some() || matches!(op, Op::Routine(_) | Op::Warp(WarpOp::Match | WarpOp::Reduce(_)))
}

/// The instructions of a prepared function that the runtime may be asked to execute, by their `site`.
pub fn sites(function: &Function) -> Vec<Inst> {
    function
        .blocks
        .values()
        .flat_map(|block| &block.insts)
        .copied()
        .filter(|&inst| is_site(function[inst].op))
        .collect()
}
