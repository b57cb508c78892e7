//! Answers a kernel's [probes](understudy_ir::instrument), and so makes the checks of `--check` that concern kernels.
//!
//! Nothing here follows a kernel's addresses, so nothing here can fault. A finding ends the launch only if the access could
//! harm the process, or if there is no way to go on.

mod bounds;
mod bytes;
mod clocks;
mod global;
mod hooks;
mod journal;
mod shared;
mod sync;
mod unset;

use std::cell::Cell;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_backend::hooks::{Abort, GridShape, RunningWarp};
use understudy_backend::lanes::Operands;
use understudy_backend::{Fault, FaultKind};
use understudy_ir::instrument::{AccessGroup, Action, BoundsCache, InstrumentationPoint};
use understudy_ir::{LANES, Order, Scope, Space};

use crate::order::{Actor, Launched, Operation};
use crate::region::{Author, Freed, RegionKind};
use crate::{Check, Finding, Program, Rule, Sanitizer};
pub use hooks::HookedLaunch;

type Outcome = Result<(), Box<Abort>>;

/// What the blocks of a probed launch share.
pub struct Watched {
    sanitizer: &'static Sanitizer,
    program: Arc<Program>,
    operation: Arc<Operation>,
    shape: GridShape,
    static_shared_bytes: u32,
    releases: clocks::Releases,
    /// Each rule with two lines or elements, so that repeats cost no formatting.
    reported: Mutex<FxHashSet<(Rule, u32, u32)>>,
}

impl Watched {
    pub fn new(
        sanitizer: &'static Sanitizer,
        program: &Arc<Program>,
        operation: &Arc<Operation>,
        shape: GridShape,
        static_shared_bytes: u32,
    ) -> Watched {
        operation.launched.get_or_init(|| Launched { program: program.clone(), grid: shape.grid, block: shape.block });
        Watched {
            sanitizer,
            program: program.clone(),
            operation: operation.clone(),
            shape,
            static_shared_bytes,
            releases: Default::default(),
            reported: Mutex::default(),
        }
    }
}

/// What is known of one block. It is kept with the block's memory, and used again.
#[derive(Default)]
pub struct Knowledge {
    /// The number of the launch that `regions` is for.
    launch: u64,
    regions: bounds::Cache,
    /// For each probe. The kernel's code reads them.
    bounds_caches: Vec<Cell<BoundsCache>>,
    clocks: clocks::Clocks,
    shared: shared::Shadow,
    journal: journal::Journal,
    unset: unset::Reads,
    waits: sync::Waits,
    /// Whether a finding has explained the fault that may follow.
    has_strayed: bool,
}

impl Knowledge {
    /// Makes it that of a block which is about to start, or of several if their probes are for bounds only.
    pub fn restart(&mut self, watched: &Watched, block: u64) {
        let threads = watched.shape.block.iter().product();
        let shared_bytes = watched.shape.shared_bytes;
        let notes = &watched.program.notes;
        self.bounds_caches.clear();
        if notes.instrumentation.bounds && !notes.instrumentation.events {
            self.bounds_caches.resize(notes.points.len(), Cell::default());
        }
        let operation = &watched.operation;
        if std::mem::replace(&mut self.launch, operation.number) != operation.number {
            self.regions = Default::default();
            self.journal.forget_footprints();
        }
        self.has_strayed = false;
        if notes.instrumentation.events {
            self.clocks.restart(operation, block, threads, watched.sanitizer.has(Check::Race));
            self.shared.restart(shared_bytes);
            self.journal.restart(shared_bytes);
            self.unset.clear();
            self.waits.restart();
        }
    }
}

/// The checks at work on the running warp.
pub struct Watch<'a> {
    warp: &'a RunningWarp<'a>,
    watched: &'a Watched,
    sanitizer: &'static Sanitizer,
    operation: &'a Arc<Operation>,
    known: &'a mut Knowledge,
}

/// One probe of accesses, as a warp runs it.
struct Accesses<'a, 'c> {
    probe: u32,
    group: &'a AccessGroup,
    call: &'a mut Operands<'c>,
}

impl<'a> Watch<'a> {
    #[inline(always)]
    fn probe(&mut self, call: &mut Operands, number: u32) -> Outcome {
        match &self.watched.program.notes.points[number as usize] {
            InstrumentationPoint::Access(group) => return self.access(&mut Accesses { probe: number, group, call }),
            &InstrumentationPoint::Observed { is_used, space } => self.observed(call, is_used, space),
            &InstrumentationPoint::Fence(scope) => self.fence(scope),
            InstrumentationPoint::Clock => self.known.waits.has_moved = true,
            InstrumentationPoint::Converged => self.met(call),
            InstrumentationPoint::Barrier(facts) => self.approach(call, number, facts),
            InstrumentationPoint::Epilogue(_) => self.epilogue(call, number),
            &InstrumentationPoint::Use(how) => self.use_taints(call, how),
            InstrumentationPoint::Count | InstrumentationPoint::Variable(_) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn access(&mut self, accesses: &mut Accesses) -> Outcome {
        let (group, mask) = (accesses.group, accesses.call.mask());
        (0..accesses.call.result_count()).for_each(|row| *accesses.call.result_vector::<u32>(row) = [0; LANES]);
        if group.order >= Order::Release && self.has_events() {
            self.fence(if group.space == Space::Shared { Scope::Block } else { Scope::System });
        }
        match group.space {
            Space::Shared => self.shared(accesses, accesses.call.arg_vector(0), mask),
            Space::Local => _ = self.inside_window(group, Space::Local, accesses.call.arg_vector(0), mask),
            _ => self.anywhere(accesses, mask)?,
        }
        if group.action != Action::Read && group.order != Order::Weak && self.has_events() {
            self.signal(group.space);
        }
        Ok(())
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.watched.program.notes.instrumentation.events
    }

    /// The number in its block of a thread of the running warp.
    #[inline(always)]
    fn thread(&self, lane: usize) -> u32 {
        self.warp.thread(lane)
    }

    fn actor(&self, thread: Option<u32>, line: u32) -> Actor<'a> {
        let launched = self.operation.launched.get().expect("it was set with the launch");
        let ([x, y, z], [columns, rows, _]) =
            (self.warp.context().block_index.map(u64::from), launched.grid.map(u64::from));
        Actor { launched, block: (z * rows + y) * columns + x, thread, line }
    }

    /// `key` tells findings of one rule apart.
    #[cold]
    fn report(&self, rule: Rule, key: [u32; 2], finding: impl FnOnce() -> Finding) {
        self.if_new(rule, key, finding).into_iter().for_each(|finding| self.sanitizer.report(finding));
    }

    fn if_new(&self, rule: Rule, key: [u32; 2], finding: impl FnOnce() -> Finding) -> Option<Finding> {
        (self.sanitizer.has(rule.kind()) && self.watched.reported.lock().insert((rule, key[0], key[1]))).then(finding)
    }

    /// Reports a bad address that an engine met first, such as one in a texture.
    #[cold]
    pub fn faulted(&mut self, fault: &Fault) {
        self.conclude();
        self.sanitizer.note_fault();
        let rule = match fault.kind {
            FaultKind::IllegalAddress => Rule::InvalidAddress,
            FaultKind::MisalignedAddress => Rule::Misaligned,
            _ => return,
        };
        if !self.known.has_strayed {
            let line = self.warp.line();
            let what = &fault.cause;
            self.report(rule, [line, 0], || self.actor(None, line).finding(rule, format_args!("a thread {what}")));
        }
    }

    fn author(&self, lane: usize) -> Author {
        Author::Kernel(format!("at {}", self.actor(Some(self.thread(lane)), self.warp.line()).describe()))
    }

    pub fn allocated(&self, lane: usize, address: u64, bytes: u64) {
        self.sanitizer.regions.add(address..address + bytes.max(1), RegionKind::Heap, self.author(lane));
    }

    pub fn freed(&self, lane: usize, address: u64) {
        self.sanitizer.regions.free(address, Freed { by: self.author(lane), after: None });
    }

    pub fn refused_free(&self, lane: usize, address: u64) {
        let region = self.sanitizer.regions.find(address);
        let (rule, summary) = match &region {
            Some(region) if region.sort == RegionKind::Heap && region.range.start == address => {
                (Rule::DoubleFree, "memory is freed twice")
            }
            _ => (Rule::InvalidFree, "a kernel frees a pointer that is not from a kernel's `malloc`"),
        };
        let finding = self.actor(Some(self.thread(lane)), self.warp.line()).finding(rule, summary);
        self.sanitizer
            .report(finding.note(region.map_or(format!("it is {address:#x}"), |region| region.locate(address))));
    }
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Read => "read",
        Action::Write => "write",
        Action::Update(_) => "atomic update",
    }
}
