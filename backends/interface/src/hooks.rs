//! How a back end that runs [instrumented](understudy_ir::instrument) kernels on the host tells a sanitizer what they
//! do.
//!
//! Neither side depends on the other. There is a trait for each lifetime, and each object makes the next:
//!
//! | Trait | One for each | Comes from |
//! |---|---|---|
//! | [`ProcessHooks`] | process | [`install`] |
//! | [`KernelHooks`] | instrumented kernel | [`ProcessHooks::add_kernel`] |
//! | [`LaunchHooks`] | submitted launch | the queue in front of the back end's, in `Launch::hooks` |
//! | [`GridHooks`] | launch of an instrumented kernel | [`LaunchHooks::start_grid`] |
//! | [`BlockHooks`] | running block | [`GridHooks::start_block`] |
//!
//! An object is only ever handed back to the sanitizer that made it, which may downcast it. A hook is called once for a
//! warp, not for each lane, except where a kernel uses its heap. No hook may follow a kernel's addresses.

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use understudy_ir::LANES;
use understudy_ir::abi::Context;
use understudy_ir::debug_info::DebugInfo;
use understudy_ir::instrument::{BoundsCache, Metadata};

use crate::error::{Fault, FaultKind};
use crate::lanes::Operands;
use crate::memory::Address;

static INSTALLED: OnceLock<&'static dyn ProcessHooks> = OnceLock::new();

/// Sets the process's hooks, before the back end is opened. Only the first call counts.
///
/// They belong to the process and not to a back end because a fault handler does.
pub fn install(hooks: &'static dyn ProcessHooks) {
    INSTALLED.get_or_init(|| hooks);
}

/// A signal handler may call this.
#[inline]
pub fn installed() -> Option<&'static dyn ProcessHooks> {
    INSTALLED.get().copied()
}

/// What concerns no one launch.
pub trait ProcessHooks: Send + Sync {
    /// Takes over the description of a kernel that is about to run for the first time.
    fn add_kernel(&'static self, kernel: InstrumentedKernel) -> Arc<dyn KernelHooks>;

    /// The program's own code has faulted at a device address. Gives whether the user has been told. This runs in the
    /// fault handler, perhaps on a small stack, and the fault then takes its usual course.
    fn host_faulted(&self, address: Address) -> bool;

    /// Whether the heap behind a kernel's `malloc` is to leave gaps between its allocations, and be announced by the
    /// next two hooks.
    fn checks_heap(&self) -> bool;

    fn heap_mapped(&self, range: Range<Address>);

    /// The heap is about to be unmapped, with whatever is still allocated in it.
    fn heap_unmapped(&self, range: Range<Address>);
}

/// An instrumented kernel after the last pass.
pub struct InstrumentedKernel {
    /// Its name in the PTX.
    pub symbol: String,
    pub debug_info: DebugInfo,
    pub metadata: Metadata,
    /// The line of each instrumentation point, or 0 if a pass has removed the point.
    pub point_lines: Vec<u32>,
    pub static_shared_bytes: u32,
}

/// What needs no `Launch::hooks`: coverage.
pub trait KernelHooks: Any + Send + Sync {
    /// So many threads have passed a [`Count`](understudy_ir::instrument::InstrumentationPoint::Count) point. Every
    /// other kind of point goes to [`BlockHooks::point_reached`].
    fn count(&self, point: u32, threads: u32);
}

/// A launch's place in the order of the program's work.
pub trait LaunchHooks: Send + Sync {
    /// Called once, before any block runs, and only if the kernel is instrumented.
    fn start_grid(&self, kernel: Arc<dyn KernelHooks>, shape: GridShape) -> Box<dyn GridHooks>;
}

#[derive(Clone, Copy, Debug)]
pub struct GridShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub parameter_bytes: u64,
    /// Each block's, static and dynamic together and rounded up as the device rounds it.
    pub shared_bytes: u32,
}

/// What the blocks of one launch share.
pub trait GridHooks: Send + Sync {
    /// The block with this linear index is about to start. If the kernel has no
    /// [`events`](understudy_ir::instrument::Instrumentation::events), the result may serve the blocks after it too.
    ///
    /// `spare` is that of a block which has ended, of any launch, so that its memory can be used again.
    fn start_block(&self, block: u64, spare: Option<Box<dyn BlockHooks>>) -> Box<dyn BlockHooks>;
}

/// The events of one block. It runs on one thread at a time, but may move between time slices.
pub trait BlockHooks: Any + Send {
    /// What the kernel's code reads as [`Context::bounds_caches`]. It does not move until the next block starts.
    fn bounds_caches(&self) -> &[Cell<BoundsCache>];

    /// The lane scheduler is about to run the block. A block that runs as warp loops has no time slices.
    fn slice_begins(&mut self);

    /// Follows each [`BlockHooks::slice_begins`], last of all. `is_finished` is false if the block was parked or
    /// faulted.
    fn slice_ends(&mut self, is_finished: bool);

    /// The active lanes have come to an instrumentation point, which says what the operands are.
    fn point_reached(&mut self, warp: &RunningWarp, point: u32, operands: &mut Operands) -> Result<(), Box<Abort>>;

    /// `lanes` are at the warp collective on `line`, and go on without lanes of its member mask that can never come.
    fn lanes_stranded(&mut self, warp: &RunningWarp, lanes: u32, line: u32);

    /// A barrier releases a set of warps. `is_everyone` says that these are all which have not exited.
    fn barrier_released(&mut self, warp: &RunningWarp, warps: u32, is_everyone: bool);

    /// Every warp waits at a barrier that cannot be complete. [`BlockHooks::faulted`] follows.
    fn deadlocked(&mut self, warp: &RunningWarp);

    /// The lane scheduler has run the block to its end, or the launch has been cancelled.
    fn finished(&mut self, warp: &RunningWarp);

    /// The block has polled in vain and is about to be parked. `memory` holds all its values, and its shared and local
    /// memory.
    fn parked(&mut self, warp: &RunningWarp, memory: &[u8]) -> Result<(), Box<Abort>>;

    /// The block ends the launch, for any reason: an [`Abort`] too.
    fn faulted(&mut self, warp: &RunningWarp, fault: &Fault);

    /// A lane's `malloc` has succeeded.
    fn allocated(&mut self, warp: &RunningWarp, lane: usize, address: Address, bytes: u64);

    /// A lane's `free` has succeeded.
    fn freed(&mut self, warp: &RunningWarp, lane: usize, address: Address);

    /// A lane has freed what is not a live allocation of the heap. [`BlockHooks::faulted`] follows.
    fn free_refused(&mut self, warp: &RunningWarp, lane: usize, address: Address);
}

/// A hook's demand that the launch end. The back end makes a [`Fault`] of it, adding the kernel's name and the
/// location.
pub struct Abort {
    pub kind: FaultKind,
    /// The lane of the running warp that is to blame, if one is.
    pub lane: Option<usize>,
    /// As [`Fault::cause`].
    pub cause: String,
}

/// The warp that is running, or that ran last.
pub struct RunningWarp<'a> {
    context: &'a Context,
    line: u32,
    grid_workspace: Address,
}

impl<'a> RunningWarp<'a> {
    /// # Safety
    /// For `'a`, `context.shared` must be aligned for words and hold `context.shared_bytes` that nothing writes.
    #[inline(always)]
    pub unsafe fn new(context: &'a Context, line: u32, grid_workspace: Address) -> Self {
        RunningWarp { context, line, grid_workspace }
    }

    #[inline(always)]
    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// The line of the instruction that the runtime is executing, or 0.
    #[inline(always)]
    pub fn line(&self) -> u32 {
        self.line
    }

    /// The address of the eight bytes that [`GridWorkspace`](understudy_ir::Intrinsic::GridWorkspace) gives a kernel.
    #[inline(always)]
    pub fn grid_workspace(&self) -> Address {
        self.grid_workspace
    }

    /// The number in its block of the thread in a lane of the operands.
    #[inline(always)]
    pub fn thread(&self, lane: usize) -> u32 {
        self.context.warp * LANES as u32 + self.context.first_lane + lane as u32
    }

    /// The generic address of the local memory of the thread in a lane of the operands.
    #[inline(always)]
    pub fn local_base(&self, lane: usize) -> Address {
        self.context.local + u64::from(self.thread(lane)) * u64::from(self.context.local_bytes)
    }

    /// The block's shared memory.
    #[inline(always)]
    pub fn shared_words(&self) -> &'a [u32] {
        let words = self.context.shared_bytes as usize / size_of::<u32>();
        // SAFETY: `new` requires that these bytes are aligned, valid and unchanging for `'a`.
        unsafe { std::slice::from_raw_parts(self.context.shared as *const u32, words) }
    }
}
