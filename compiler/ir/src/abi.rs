//! The contract between compiled CPU code and the runtime that calls it. Addresses are plain numbers here.
//!
//! A *lane vector* holds one value for each lane of a warp, packed by its type; that of a predicate is one `u32` of
//! bits. A *call site* is an instruction that compiled code may ask the runtime to execute, by its number.

use crate::{Barrier, Function, Inst, LANES, Op, Trap, Type};

/// The entry of the vectorised form as warp loops: `fn(&mut Context, count: u32)` runs `count` blocks along x, from
/// `block_index` on.
pub const WARP_LOOPS_ENTRY: &str = "understudy_run_blocks";
/// The entry of the vectorised form as coroutines: `fn(&mut Context, region: u32, mask: u32)` takes the lanes of `mask`
/// through a region, and lists those that did not exit in their warp's [`SuspendRecord`].
pub const COROUTINE_ENTRY: &str = "understudy_run_region";
/// A `u64` beside either of those: the size of the frame that each warp of a block needs for its spill slots.
pub const FRAME_BYTES_SYMBOL: &str = "understudy_frame_bytes";
/// The entry of the SIMT fallback: `fn(&mut Context, pc: u32, mask: u32, limit: u32)` runs the lanes of `mask` from
/// basic block `pc` until they diverge, poll, or reach a basic block that is the scheduler's or is not below `limit`.
pub const FALLBACK_ENTRY: &str = "understudy_run_lanes";

/// The program counter of lanes that have exited.
pub const EXITED: u32 = u32::MAX;
/// The size of the widest lane vector, and the distance between those of a call site.
pub const LANE_VECTOR_BYTES: u32 = 8 * LANES as u32;
/// The size of a warp's frame is a multiple of this: a cache line, and the widest vector register.
pub const FRAME_ALIGNMENT: u32 = 64;

/// On behalf of inactive lanes, compiled code may read this far outside shared and local memory, and write back what
/// it read.
pub const WINDOW_SLACK: u32 = 64 * 1024;

/// The offset from [`Context::site_operands`] of the bounce buffer, which stands in for the memory of an access that compiled
/// code cannot do in place.
pub const BOUNCE_BUFFER: u32 = 16 * LANE_VECTOR_BYTES;
pub const BOUNCE_BUFFER_BYTES: u32 = 64 * LANE_VECTOR_BYTES;

/// Nothing but device memory is mapped within this distance of an address that passes a [`DeviceWindow`]'s test. So
/// compiled code need test only one of several addresses that are known to be as near as this.
pub const WINDOW_GUARD_BYTES: u64 = 1 << 37;

/// The addresses of a device's memory, and of the host's that it reaches as quickly. Code leaves any other 64-bit address
/// to the runtime.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct DeviceWindow {
    /// An address is in the window if it agrees with this in all of `outside_bits`.
    pub tag: u64,
    pub outside_bits: u64,
    /// Setting this bit in such an address gives the host's.
    pub backing_bit: u64,
}

impl DeviceWindow {
    /// The host's address, for one that is in the window.
    #[inline(always)]
    pub fn translate(&self, address: u64) -> Option<u64> {
        ((address ^ self.tag) & self.outside_bits == 0).then_some(address | self.backing_bit)
    }
}

/// Addresses outside the [`DeviceWindow`] that a kernel may read and write.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ReachableRange {
    pub start: u64,
    pub bytes: u64,
    /// From them to the host's.
    pub distance: u64,
}

/// An affine access group with 64-bit addresses, as a constant of compiled code. All offsets are from the address that
/// the group's root has in lane 0.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GroupLayout {
    /// The call sites of the accesses with the lowest and the highest offset, and those offsets.
    pub sites: [u32; 2],
    pub offsets: [i32; 2],
    /// The start and the end of all that any lane touches.
    pub span: [i32; 2],
    /// The bits of an address that must be zero.
    pub alignment_bits: u32,
    /// For each bit of a lane's number.
    pub strides: [i32; 5],
}

impl GroupLayout {
    /// Its fields in the order of memory.
    pub fn words(&self) -> impl Iterator<Item = u32> {
        let offsets = self.offsets.into_iter().chain(self.span).map(i32::cast_unsigned);
        self.sites.into_iter().chain(offsets).chain([self.alignment_bits]).chain(self.strides.map(i32::cast_unsigned))
    }
}

/// The call site that checks an access group whose root is misaligned or outside the [`DeviceWindow`]. In place of the
/// bounce offsets it takes a [`GroupLayout`]. It replaces the root, which is the first `u64` of the site's operands, by
/// the host's address, and may set [`Context::remembered`].
pub const GROUP_CHECK_SITE: u32 = 1 << 31;

pub const fn lane_vector_bytes(ty: Type) -> u32 {
    ty.bits() * LANES as u32 / 8
}

/// What running code is told of its launch, its block and its warp.
///
/// Under [`WARP_LOOPS_ENTRY`], `warp`, `first_lane` and `block_index` are current only during a call of `execute`.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Context {
    /// The kernel's packed parameters.
    pub parameters: u64,
    /// The module's table of global addresses.
    pub globals: u64,
    /// A `u32` that becomes non-zero when the launch must end. Code reads it on back edges, and returns.
    pub cancel: u64,
    /// `fn(&mut Context, site: u32, mask: u32, bounce_offsets: *const u32)` executes that call site for those lanes.
    /// Unless `bounce_offsets` is null, it also puts each lane's results side by side at that lane's offset in the
    /// [`BOUNCE_BUFFER`]. It does not return from a fault, and so never from a [`trap_site`].
    pub execute: u64,
    /// The lane vectors of a call site: its arguments, and then its results.
    pub site_operands: u64,
    /// For each warp, three `B32` lane vectors: its threads' x, y and z.
    pub thread_indices: u64,
    /// The block's shared memory.
    pub shared: u64,
    /// The block's local memory: `local_bytes` for each lane of each warp.
    pub local: u64,
    /// The spill slots of the running warp or, under [`WARP_LOOPS_ENTRY`], those of all warps.
    pub frame: u64,
    /// For an instrumented kernel, a [`BoundsCache`](crate::instrument::BoundsCache) for each instrumentation point.
    pub bounds_caches: u64,
    pub window: DeviceWindow,
    /// The last range that a [`GROUP_CHECK_SITE`] has found.
    pub remembered: ReachableRange,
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
    /// Written by [`FALLBACK_ENTRY`] before it returns.
    pub fallback_exit: FallbackExit,
}

/// Where the SIMT fallback has left its lanes: up to two groups, each with the basic block that it is to run next.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct FallbackExit {
    pub pcs: [u32; 2],
    pub masks: [u32; 2],
    /// The basic block that they came from.
    pub from: u32,
}

/// The start of a warp's frame under [`COROUTINE_ENTRY`], through which a region and the scheduler talk.
///
/// A lane is at one suspend point at a time, so all suspend points share these lane vectors.
#[repr(C)]
pub struct SuspendRecord {
    /// The `B32` arguments of the instruction at which each lane suspended. Those of a barrier are only in the first
    /// lane of each group.
    word_operands: [[u32; LANES]; 3],
    /// Its `B64` argument.
    wide_operand: [u64; LANES],
    /// Its result, which the scheduler writes.
    pub result: [u32; LANES],
    /// The [`ResumePoint`] and the mask of each group of lanes that suspended in the last call.
    pub groups: [[u32; 2]; LANES],
    pub group_count: u32,
    /// Its `B1` argument.
    predicate_operand: u32,
}

impl SuspendRecord {
    /// The offset of the lane vector that holds the argument with this index and type.
    #[inline]
    pub const fn operand(index: usize, ty: Type) -> usize {
        match ty {
            Type::B1 => std::mem::offset_of!(SuspendRecord, predicate_operand),
            Type::B64 => std::mem::offset_of!(SuspendRecord, wide_operand),
            _ => std::mem::offset_of!(SuspendRecord, word_operands) + index * size_of::<[u32; LANES]>(),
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

/// A program counter under [`COROUTINE_ENTRY`]. Its high bits are a region's number, and its low bits encode the
/// suspend point before that region.
#[derive(Clone, Copy)]
pub struct ResumePoint(pub u32);

impl ResumePoint {
    const SUSPEND_POINT_BITS: u32 = 20;

    const KERNEL_START: u32 = 0;
    const POLL: u32 = 1;
    const FIRST_BARRIER: u32 = 2;
    const FIRST_SITE: u32 = Self::FIRST_BARRIER + Barrier::ALL.len() as u32;

    fn encode(suspend_point: Option<SuspendPoint>) -> u32 {
        match suspend_point {
            None => Self::KERNEL_START,
            Some(SuspendPoint::Poll) => Self::POLL,
            Some(SuspendPoint::Barrier(barrier)) => Self::FIRST_BARRIER + barrier as u32,
            Some(SuspendPoint::Collective(site)) => Self::FIRST_SITE + site,
        }
    }

    /// Whether the two can be packed into a word other than [`EXITED`].
    pub fn fits(region: usize, suspend_point: Option<SuspendPoint>) -> bool {
        region < (EXITED >> Self::SUSPEND_POINT_BITS) as usize
            && Self::encode(suspend_point) < 1 << Self::SUSPEND_POINT_BITS
    }

    /// The two must [fit](ResumePoint::fits).
    #[inline]
    pub fn new(region: u32, suspend_point: Option<SuspendPoint>) -> ResumePoint {
        ResumePoint(region << Self::SUSPEND_POINT_BITS | Self::encode(suspend_point))
    }

    #[inline]
    pub fn region(self) -> u32 {
        self.0 >> Self::SUSPEND_POINT_BITS
    }

    /// The suspend point before the region, unless that is the first.
    #[inline]
    pub fn suspend_point(self) -> Option<SuspendPoint> {
        match self.0 % (1 << Self::SUSPEND_POINT_BITS) {
            Self::KERNEL_START => None,
            Self::POLL => Some(SuspendPoint::Poll),
            code @ Self::FIRST_SITE.. => Some(SuspendPoint::Collective(code - Self::FIRST_SITE)),
            code => Some(SuspendPoint::Barrier(Barrier::ALL[(code - Self::FIRST_BARRIER) as usize])),
        }
    }
}

/// The call site that raises this trap. These count down from the top, clear of those of instructions.
pub const fn trap_site(trap: Trap) -> u32 {
    u32::MAX - trap as u32
}

/// Whether compiled code may leave this operation to the runtime.
pub fn is_call_site(op: Op) -> bool {
    op.effects().access().is_some() || matches!(op, Op::Intrinsic(_) | Op::Warp(_))
}

/// The call sites of a prepared function, in the order of their numbers.
pub fn call_sites(function: &Function) -> Vec<Inst> {
    let insts = function.blocks.values().flat_map(|block| &block.insts);
    insts.copied().filter(|&inst| is_call_site(function[inst].op)).collect()
}
