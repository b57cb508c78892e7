//! The contract between compiled CPU code and the runtime that calls it. Addresses are plain numbers here.
//!
//! A *row* holds one value for each lane of a warp, packed by its type; a row of predicates is one `u32` of bits.

use crate::{Barrier, Function, Inst, LANES, Op, Trap, Type};

/// The entry of the fast form in step: `fn(&mut Context, count: u32)` runs `count` blocks along x from `block_index`.
pub const WARP_LOOPS_ENTRY: &str = "understudy_run_blocks";
/// The entry of the fast form by turns: `fn(&mut Context, region: u32, mask: u32)` takes the lanes of `mask` through a
/// region, and lists those that did not exit in their warp's [`SuspendRecord`].
pub const COROUTINE_ENTRY: &str = "understudy_run_region";
/// A `u64` beside either of those: the bytes of frame that each warp of a block needs.
pub const FRAME_BYTES_SYMBOL: &str = "understudy_frame_bytes";
/// The entry of the general form: `fn(&mut Context, pc: u32, mask: u32, limit: u32)` runs the lanes of `mask` from
/// block `pc` until they diverge, poll, or reach a block that is the scheduler's or not below `limit`.
pub const FALLBACK_ENTRY: &str = "understudy_run_lanes";

/// The program counter of lanes that have exited.
pub const EXITED: u32 = u32::MAX;
/// The size of the widest row, and the distance between those at [`Context::rows`].
pub const LANE_VECTOR_BYTES: u32 = 8 * LANES as u32;

/// Compiled code may read, and write back unchanged, this far outside shared and local memory on behalf of idle lanes.
pub const WINDOW_SLACK: u32 = 64 * 1024;

/// The offset from [`Context::rows`] of the *stage*, which stands in for the memory of an access that compiled code
/// cannot do in place.
pub const BOUNCE_BUFFER: u32 = 16 * LANE_VECTOR_BYTES;
pub const BOUNCE_BUFFER_BYTES: u32 = 64 * LANE_VECTOR_BYTES;

pub const fn lane_vector_bytes(ty: Type) -> u32 {
    ty.bits() * LANES as u32 / 8
}

/// What running code knows. For [`WARP_LOOPS_ENTRY`], `warp`, `first_lane` and `block_index` are current only during a call of `execute`.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Context {
    pub parameters: u64,
    /// The module's table of global addresses.
    pub globals: u64,
    /// A `u32` that turns non-zero when the launch must end. Code reads it on backward edges, and returns.
    pub cancel: u64,
    /// `fn(&mut Context, site: u32, mask: u32, places: *const u32)`: executes that site for those lanes, with
    /// its arguments and then its results at `rows`. Unless `places` is null, it also puts each lane's results side by side at
    /// that lane's offset in the [`BOUNCE_BUFFER`]. It does not return from a fault. A site of [`trap_site`] is always one.
    pub execute: u64,
    pub rows: u64,
    /// For each warp, three `B32` rows: its threads' x, y and z.
    pub thread_indices: u64,
    pub shared: u64,
    /// The block's local memory: `local_bytes` for each lane of each warp.
    pub local: u64,
    /// Where values wait between blocks: the running warp's, but all warps' for [`WARP_LOOPS_ENTRY`].
    pub frame: u64,
    /// For a kernel with probes, a [`BoundsCache`](crate::instrument::BoundsCache) for each.
    pub bounds_caches: u64,
    pub grid_size: [u32; 3],
    pub block_size: [u32; 3],
    pub block_index: [u32; 3],
    pub warp: u32,
    /// Code that runs part of a warp numbers its lanes from 0. This is the true number of that lane.
    pub first_lane: u32,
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

/// The start of a warp's frame under [`COROUTINE_ENTRY`]. A lane waits for one thing at a time, so all waits share the rows.
#[repr(C)]
pub struct SuspendRecord {
    /// The arguments of the instruction at which each lane waits, by their types. The words of a barrier are there only
    /// in the first lane of each group.
    words: [[u32; LANES]; 3],
    wide: [u64; LANES],
    /// That instruction's result.
    pub answer: [u32; LANES],
    /// The [`ResumePoint`] and the mask of each group of lanes that the last call left.
    pub groups: [[u32; 2]; LANES],
    pub group_count: u32,
    predicates: u32,
}

impl SuspendRecord {
    /// The offset of the row of a wait's argument.
    #[inline]
    pub const fn operand(index: usize, ty: Type) -> usize {
        match ty {
            Type::B1 => std::mem::offset_of!(SuspendRecord, predicates),
            Type::B64 => std::mem::offset_of!(SuspendRecord, wide),
            _ => std::mem::offset_of!(SuspendRecord, words) + index * size_of::<[u32; LANES]>(),
        }
    }
}

/// Why lanes suspend at the end of a region, and so what must happen before they run the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SuspendPoint {
    Barrier(Barrier),
    /// The back edge of a polling loop: other threads get a chance to run.
    Poll,
    /// The warp collective at this call site. The runtime executes it once the lanes of its member mask have arrived.
    Collective(u32),
}

/// A program counter under [`COROUTINE_ENTRY`]: a region, and what lanes must wait for before they run it.
#[derive(Clone, Copy)]
pub struct ResumePoint(pub u32);

impl ResumePoint {
    const WAIT_BITS: u32 = 20;
    const POLL: u32 = 1;
    const FIRST_BARRIER: u32 = 2;
    const FIRST_SITE: u32 = ResumePoint::FIRST_BARRIER + Barrier::ALL.len() as u32;

    fn code(wait: Option<SuspendPoint>) -> u32 {
        match wait {
            None => 0,
            Some(SuspendPoint::Poll) => ResumePoint::POLL,
            Some(SuspendPoint::Barrier(barrier)) => ResumePoint::FIRST_BARRIER + barrier as u32,
            Some(SuspendPoint::Collective(site)) => ResumePoint::FIRST_SITE + site,
        }
    }

    pub fn fits(region: usize, wait: Option<SuspendPoint>) -> bool {
        region < (EXITED >> ResumePoint::WAIT_BITS) as usize && ResumePoint::code(wait) < 1 << ResumePoint::WAIT_BITS
    }

    /// They must fit.
    #[inline]
    pub fn new(region: u32, wait: Option<SuspendPoint>) -> ResumePoint {
        ResumePoint(region << ResumePoint::WAIT_BITS | ResumePoint::code(wait))
    }

    #[inline]
    pub fn region(self) -> u32 {
        self.0 >> ResumePoint::WAIT_BITS
    }

    #[inline]
    pub fn wait(self) -> Option<SuspendPoint> {
        match self.0 % (1 << ResumePoint::WAIT_BITS) {
            0 => None,
            ResumePoint::POLL => Some(SuspendPoint::Poll),
            code @ ResumePoint::FIRST_SITE.. => Some(SuspendPoint::Collective(code - ResumePoint::FIRST_SITE)),
            code => Some(SuspendPoint::Barrier(Barrier::ALL[(code - ResumePoint::FIRST_BARRIER) as usize])),
        }
    }
}

pub const fn trap_site(trap: Trap) -> u32 {
    u32::MAX - trap as u32
}

/// Whether compiled code may leave this operation to the runtime.
pub fn is_site(op: Op) -> bool {
    op.access().is_some() || matches!(op, Op::Intrinsic(_) | Op::Warp(_))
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
