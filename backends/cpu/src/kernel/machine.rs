//! What the engines and the runtime share while a block runs, and the wording of faults.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::atomic::{AtomicU32, Ordering};

use understudy_backend::hooks::{Abort, BlockHooks, RunningWarp};
use understudy_backend::{Fault, FaultKind, FaultLocation};
use understudy_ir::abi::Context;
use understudy_ir::debug_info::ptx_line;
use understudy_ir::{Axis, LANES, Op, Special, Trap};

use super::guard::Guard;
use super::instrumented::Instrumented;
use super::routines::LaunchServices;
use super::site::Site;

/// Boxed, so that a result that is nearly always `Ok` fits in a register.
pub type Outcome<T = ()> = Result<T, Box<Fault>>;

/// Each thread's x, y and z, for one warp.
pub type ThreadIndices = [[u32; LANES]; 3];

/// Compiled code is given the address of `context`, and hands it back as the address of the whole.
#[repr(C)]
pub struct Machine<'a> {
    pub context: Context,
    pub kernel: &'a str,
    pub sites: &'a [Site],
    pub threads: &'a [ThreadIndices],
    pub cancel: &'a AtomicU32,
    pub services: &'a LaunchServices,
    pub guard: &'a Guard,
    pub instrumented: Option<&'a Instrumented>,
    pub hooks: Option<&'a RefCell<Box<dyn BlockHooks>>>,
    /// The PTX line of the instruction that the runtime is executing, or 0.
    pub line: u32,
    /// Why compiled code was abandoned, unless it was for a bad address.
    pub fault: Option<Box<Fault>>,
}

impl Machine<'_> {
    /// Calls one of the block's hooks, if it has any.
    #[inline(always)]
    pub fn hook(&self, call: impl FnOnce(&mut dyn BlockHooks, &RunningWarp)) {
        let _ = self.try_hook(|hooks, warp| {
            call(hooks, warp);
            Ok(())
        });
    }

    /// The same for a hook that can end the launch.
    #[inline(always)]
    pub fn try_hook(&self, call: impl FnOnce(&mut dyn BlockHooks, &RunningWarp) -> Result<(), Box<Abort>>) -> Outcome {
        let Some(hooks) = self.hooks else { return Ok(()) };
        // SAFETY: the block's shared memory is this thread's, which is in the hook for as long as `warp` lives.
        let warp = unsafe { RunningWarp::new(&self.context, self.line, self.services.workspace_address()) };
        call(&mut **hooks.borrow_mut(), &warp).map_err(|abort| self.fault(abort.kind, abort.lane, abort.cause))
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.load(Ordering::Relaxed) != 0
    }

    /// The index of a thread of the running warp.
    pub fn thread_index(&self, lane: usize) -> [u32; 3] {
        self.threads[self.context.warp as usize].each_ref().map(|axis| axis[self.context.first_lane as usize + lane])
    }

    /// The generic address of the local memory of a thread of the running warp.
    pub fn local_base(&self, lane: usize) -> u64 {
        let thread = u64::from(self.context.warp) * LANES as u64 + lane as u64;
        self.context.local + thread * u64::from(self.context.local_bytes)
    }

    /// The result of an operation that has no arguments and is the same in every lane.
    pub fn uniform(&self, op: Op, bytes: usize) -> u64 {
        let context = &self.context;
        let along = |values: [u32; 3], axis: Axis| values[axis as usize].into();
        let read = |address: u64| {
            let mut bits = [0; 8];
            // SAFETY: `Grid::new` checked that the parameters and the table of globals cover what the kernel reads.
            unsafe { std::ptr::copy_nonoverlapping(address as *const u8, bits.as_mut_ptr(), bytes.min(8)) };
            u64::from_le_bytes(bits)
        };
        match op {
            Op::Parameter(offset) => read(context.parameters + u64::from(offset)),
            Op::GlobalAddress(index) => read(context.globals + 8 * u64::from(index)),
            Op::Special(Special::BlockSize(axis)) => along(context.block_size, axis),
            Op::Special(Special::BlockIndex(axis)) => along(context.block_index, axis),
            Op::Special(Special::GridSize(axis)) => along(context.grid_size, axis),
            Op::Special(Special::Warp) => context.warp.into(),
            Op::Special(Special::DynamicSharedBytes) => context.dynamic_shared_bytes.into(),
            Op::Special(Special::LocalBytes) => context.local_bytes.into(),
            Op::Special(Special::SharedBase) => context.shared,
            Op::Special(Special::ParameterBase) => context.parameters,
            Op::Special(Special::BoundsCaches) => context.bounds_caches,
            _ => unreachable!("`{op}` is not uniform"),
        }
    }

    /// A fault that names the kernel, and the thread and line where they are known. `what` follows the kernel's name.
    #[cold]
    pub fn fault(&self, kind: FaultKind, lane: Option<usize>, what: impl Display) -> Box<Fault> {
        let location = FaultLocation {
            block: self.context.block_index,
            thread: lane.map(|lane| self.thread_index(lane)),
            ptx_line: (self.line != 0).then(|| ptx_line(self.line)),
        };
        Box::new(Fault::in_kernel(kind, self.kernel, what).at(location))
    }

    #[cold]
    pub fn bad_address(&self, address: u64) -> Box<Fault> {
        self.fault(FaultKind::IllegalAddress, None, format_args!("used an illegal address ({address:#x})"))
    }

    #[cold]
    pub fn trap(&mut self, trap: Trap, mask: u32) -> Box<Fault> {
        let (kind, what) = FaultKind::of_trap(trap);
        self.line = 0;
        self.fault(kind, super::row::lanes_of(mask).next(), what)
    }
}
