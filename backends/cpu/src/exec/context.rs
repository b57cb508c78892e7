//! The execution context: all that the engines and the builtins share while a block runs. It also words their faults.

use std::cell::RefCell;
use std::fmt::Display;

use understudy_backend::hooks::{Abort, BlockHooks, RunningWarp};
use understudy_backend::lanes::{LaneVector, lanes_of};
use understudy_backend::{Fault, FaultKind, FaultLocation};
use understudy_ir::abi::Context;
use understudy_ir::debug_info::{SourceLookup, ptx_line};
use understudy_ir::{Axis, LANES, Op, Special, Trap};

use super::call_site::CallSite;
use super::instrumented::Instrumented;
use super::launch_state::LaunchState;
use super::reach::{AddressUse, Reach};
use super::traps::{BadAddress, RaisedTrap, TrapScope};

/// The fault is boxed, so that a result that is nearly always `Ok` fits in a register.
pub type ExecResult<T = ()> = Result<T, Box<Fault>>;

/// Each thread's x, y and z, for one warp.
pub type ThreadIndices = [[u32; LANES]; 3];

/// Builtins have only a shared reference to the context, and a hook needs its state mutably.
pub type BlockHookCell = RefCell<Box<dyn BlockHooks>>;

/// The runtime's implementation of a call site. It takes the mask of active lanes, and the lane vectors of the
/// arguments followed by those of the results. It may write results in inactive lanes too.
///
/// # Safety
/// The site must be the one that the builtin was chosen for. The vectors must have its types, and no result may overlap
/// an argument.
pub type Builtin = unsafe fn(&ExecutionContext, &CallSite, u32, &[LaneVector]) -> ExecResult;

/// A call site with the builtin that was chosen for it.
pub struct BoundSite {
    pub site: CallSite,
    pub builtin: Builtin,
}

/// What the runtime looks up about a kernel while it runs.
pub struct KernelTables {
    /// Its name in the PTX.
    pub name: String,
    /// By the numbers that compiled code passes.
    pub sites: Vec<BoundSite>,
    pub instrumented: Option<Instrumented>,
    pub source_lookup: Option<SourceLookup>,
}

/// Where the parts of a block's memory start.
#[derive(Clone, Copy)]
pub struct BlockAddresses {
    /// The frame of each warp, in which its values are spilled.
    pub frames: u64,
    pub local: u64,
    pub shared: u64,
    /// The operands of calls, the bounce buffer and the interpreter's temporaries. Nothing in it outlives a context.
    pub scratch: u64,
}

/// What a context needs of its block.
pub struct BlockEnvironment<'a> {
    pub index: [u32; 3],
    pub addresses: BlockAddresses,
    /// For each warp.
    pub thread_indices: &'a [ThreadIndices],
    pub hooks: Option<&'a BlockHookCell>,
}

/// Compiled code is given the address of `abi`, and hands it back as the address of the whole.
#[repr(C)]
pub struct ExecutionContext<'a> {
    abi: Context,
    kernel: &'a KernelTables,
    launch: &'a LaunchState,
    thread_indices: &'a [ThreadIndices],
    hooks: Option<&'a BlockHookCell>,
    traps: &'a TrapScope,
    reach: Reach<'a>,
    /// The line of the instruction that the runtime is executing, or 0. After a fault it is that of the fault.
    pub line: u32,
    /// The fault for which a trap has been raised in compiled code.
    raised: Option<Box<Fault>>,
}

impl<'a> ExecutionContext<'a> {
    /// A context in which warp 0 is selected.
    ///
    /// # Safety
    /// The block's addresses must be aligned, hold the shared and local memory that `launch` asks for, and be this
    /// thread's alone while the context lives. The kernel may write wherever its own addresses lead, so the submitter
    /// of the launch must have vouched for those.
    #[inline]
    pub unsafe fn new(
        kernel: &'a KernelTables,
        launch: &'a LaunchState,
        block: BlockEnvironment<'a>,
        traps: &'a TrapScope,
    ) -> Self {
        let BlockEnvironment { index, addresses, thread_indices, hooks } = block;
        let (bounds_caches, bounds_cache_bytes) = hooks.map_or((0, 0), |hooks| {
            let hooks = hooks.borrow();
            (hooks.bounds_caches().as_ptr() as u64, size_of_val(hooks.bounds_caches()) as u64)
        });
        let abi = Context {
            site_operands: addresses.scratch,
            frame: addresses.frames,
            local: addresses.local,
            shared: addresses.shared,
            thread_indices: thread_indices.as_ptr() as u64,
            bounds_caches,
            block_index: index,
            ..launch.abi_context()
        };
        let reach = Reach::new(launch, &abi, bounds_cache_bytes);
        ExecutionContext { abi, kernel, launch, thread_indices, hooks, traps, reach, line: 0, raised: None }
    }

    /// The part that compiled code sees.
    #[inline(always)]
    pub fn abi(&self) -> &Context {
        &self.abi
    }

    #[inline(always)]
    pub fn kernel(&self) -> &'a KernelTables {
        self.kernel
    }

    #[inline(always)]
    pub fn launch(&self) -> &'a LaunchState {
        self.launch
    }

    /// [`BlockAddresses::scratch`]
    #[inline(always)]
    pub fn scratch(&self) -> *mut u8 {
        self.abi.site_operands as *mut u8
    }

    /// The frame of the selected warp.
    #[inline(always)]
    pub fn frame(&self) -> *mut u8 {
        self.abi.frame as *mut u8
    }

    #[inline(always)]
    pub fn select_warp(&mut self, warp: u32, frame: u64) {
        assert!((warp as usize) < self.thread_indices.len());
        self.abi.warp = warp;
        self.abi.frame = frame;
    }

    /// The index in its block of a thread of the selected warp.
    pub fn thread_index(&self, lane: usize) -> [u32; 3] {
        self.thread_indices[self.abi.warp as usize].each_ref().map(|axis| axis[self.abi.first_lane as usize + lane])
    }

    /// The address of the selected warp's [`ThreadIndices`].
    #[inline(always)]
    pub fn warp_thread_indices(&self) -> *const ThreadIndices {
        self.thread_indices.as_ptr().wrapping_add(self.abi.warp as usize)
    }

    /// The generic address of the local memory of a thread of the selected warp.
    #[inline]
    pub fn local_base(&self, lane: usize) -> u64 {
        let thread = u64::from(self.abi.warp) * LANES as u64 + lane as u64;
        self.abi.local + thread * u64::from(self.abi.local_bytes)
    }

    /// The result, of so many bytes, of an operation that has no arguments and is the same in every lane.
    pub fn uniform(&self, op: Op, bytes: usize) -> u64 {
        let abi = &self.abi;
        let along = |values: [u32; 3], axis: Axis| values[axis as usize].into();
        match op {
            Op::Parameter(offset) => {
                let mut bits = [0; 8];
                bits[..bytes].copy_from_slice(&self.launch.parameters()[offset as usize..][..bytes]);
                u64::from_le_bytes(bits)
            }
            Op::GlobalAddress(index) => self.launch.globals()[index as usize],
            Op::Special(Special::BlockSize(axis)) => along(abi.block_size, axis),
            Op::Special(Special::BlockIndex(axis)) => along(abi.block_index, axis),
            Op::Special(Special::GridSize(axis)) => along(abi.grid_size, axis),
            Op::Special(Special::Warp) => abi.warp.into(),
            Op::Special(Special::DynamicSharedBytes) => abi.dynamic_shared_bytes.into(),
            Op::Special(Special::LocalBytes) => abi.local_bytes.into(),
            Op::Special(Special::SharedBase) => abi.shared,
            Op::Special(Special::ParameterBase) => abi.parameters,
            Op::Special(Special::BoundsCaches) => abi.bounds_caches,
            _ => unreachable!("`{op}` is not uniform"),
        }
    }
}

/// A kernel's 64-bit addresses.
impl ExecutionContext<'_> {
    /// The host's address, if the kernel may [reach](super::reach) this one. There may still be nothing mapped.
    #[inline(always)]
    pub fn translate(&self, address: u64, how: AddressUse) -> Option<u64> {
        self.abi.window.translate(address).or_else(|| self.reach.translate(address, how))
    }

    /// The same, or the fault of a lane.
    #[inline(always)]
    pub fn host_address(&self, address: u64, how: AddressUse, lane: usize) -> ExecResult<u64> {
        self.translate(address, how).ok_or_else(|| self.out_of_reach(address, lane))
    }

    #[cold]
    fn out_of_reach(&self, address: u64, lane: usize) -> Box<Fault> {
        let (kind, cause) = self.reach.explain(address);
        self.fault(kind, Some(lane), cause)
    }

    /// Lets compiled code use the last range that was looked up without asking again.
    pub fn publish_remembered_range(&mut self) {
        self.abi.remembered = self.reach.remembered();
    }
}

/// Calls into and out of the runtime.
impl ExecutionContext<'_> {
    /// Runs a call site's builtin for the lanes of `mask`.
    ///
    /// # Safety
    /// As for [`Builtin`].
    #[inline]
    pub unsafe fn execute(&mut self, bound: &BoundSite, mask: u32, operands: &[LaneVector]) -> ExecResult {
        self.line = bound.site.line;
        // SAFETY: the builtin was chosen for this site, whose types the operands have.
        unsafe { (bound.builtin)(self, &bound.site, mask, operands) }?;
        self.line = 0;
        Ok(())
    }

    /// Calls an entry of compiled code with this context and as many of `args` as it takes.
    ///
    /// # Safety
    /// The entry must be in the code of this context's [`TrapScope`], compiled from its kernel for its launch's block
    /// shape. The frames and scratch memory must have the sizes that the code needs, and `args` must suit the entry.
    #[inline(always)]
    pub unsafe fn call_compiled(&mut self, entry: usize, args: [u32; 3]) -> ExecResult {
        let traps = self.traps;
        // SAFETY: the entry is in the scope's code, and its first parameter is an `abi::Context`, which `self` starts
        // with.
        let result = unsafe { traps.catch_traps(entry, std::ptr::from_mut(self).cast(), args) };
        result.map_err(|address| self.raised.take().unwrap_or_else(|| self.bad_address(address)))
    }

    /// Has [`ExecutionContext::call_compiled`] fail with `fault`, once the result has been returned to compiled code.
    #[cold]
    pub fn raise_trap(&mut self, fault: Box<Fault>) -> RaisedTrap {
        self.raised = Some(fault);
        self.traps.raise_trap()
    }

    /// Calls one of the block's hooks, if it has any.
    #[inline(always)]
    pub fn hook(&self, call: impl FnOnce(&mut dyn BlockHooks, &RunningWarp)) {
        if let Some(hooks) = self.hooks {
            self.with_running_warp(|warp| call(&mut **hooks.borrow_mut(), warp));
        }
    }

    /// The same for a hook that can end the launch.
    #[inline(always)]
    pub fn try_hook(
        &self,
        call: impl FnOnce(&mut dyn BlockHooks, &RunningWarp) -> Result<(), Box<Abort>>,
    ) -> ExecResult {
        let Some(hooks) = self.hooks else { return Ok(()) };
        let result = self.with_running_warp(|warp| call(&mut **hooks.borrow_mut(), warp));
        result.map_err(|abort| self.fault(abort.kind, abort.lane, abort.cause))
    }

    #[inline(always)]
    fn with_running_warp<T>(&self, body: impl FnOnce(&RunningWarp) -> T) -> T {
        // SAFETY: `new` requires the shared memory to be valid and this thread's, which runs no kernel code in a hook.
        body(&unsafe { RunningWarp::new(&self.abi, self.line, self.launch.workspace_address()) })
    }
}

/// Faults.
impl ExecutionContext<'_> {
    /// A fault that names the kernel, and the thread and line where they are known. `cause` follows the kernel's name.
    #[cold]
    pub fn fault(&self, kind: FaultKind, lane: Option<usize>, cause: impl Display) -> Box<Fault> {
        let ptx_line = (self.line != 0).then(|| ptx_line(self.line));
        let location = FaultLocation {
            block: self.abi.block_index,
            thread: lane.map(|lane| self.thread_index(lane)),
            ptx_line,
            source: ptx_line
                .zip(self.kernel.source_lookup.as_ref())
                .and_then(|(line, lookup)| lookup.0(line))
                .map(Box::new),
        };
        Box::new(Fault::in_kernel(kind, &self.kernel.name, cause).at(location))
    }

    /// The fault of an access that the hardware has refused.
    #[cold]
    pub fn bad_address(&self, BadAddress(host): BadAddress) -> Box<Fault> {
        let address = self.launch.space.layout.to_program(host);
        self.fault(FaultKind::IllegalAddress, None, format_args!("used an illegal address ({address:#x})"))
    }

    /// The fault of lanes that have come to a trap terminator, which has no line.
    #[cold]
    pub fn trap_fault(&mut self, trap: Trap, mask: u32) -> Box<Fault> {
        let (kind, cause) = FaultKind::of_trap(trap);
        self.line = 0;
        self.fault(kind, lanes_of(mask).next(), cause)
    }
}
