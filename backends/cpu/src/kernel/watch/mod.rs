//! Answers a kernel's [probes](understudy_ir::instrument), and so makes the checks of `--check` that concern kernels.
//!
//! Nothing here follows a kernel's addresses, so nothing here can fault. A finding ends the launch only if the access could
//! harm the process, or if there is no way to go on.

mod bounds;
mod bytes;
mod clocks;
mod global;
mod journal;
mod shared;
mod sync;
mod unset;

use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_backend::{Fault, FaultKind, Launch};
use understudy_ir::instrument::{AccessGroup, Action, BoundsCache, InstrumentationPoint};
use understudy_ir::{LANES, Order, Scope, Space};
use understudy_sanitizer::order::{Actor, Launched, Operation};
use understudy_sanitizer::region::{Author, Freed, RegionKind};
use understudy_sanitizer::{Check, Finding, Program, Rule, Sanitizer};

use super::call::Call;
use super::machine::{Machine, Outcome};

/// What the blocks of a probed launch share.
pub struct Watched {
    pub sanitizer: &'static Sanitizer,
    program: Arc<Program>,
    /// `None` if the probes only count.
    operation: Option<Arc<Operation>>,
    parameter_bytes: u64,
    static_shared_bytes: u32,
    releases: clocks::Releases,
    /// Each rule with two lines or elements, so that repeats cost no formatting.
    reported: Mutex<FxHashSet<(Rule, u32, u32)>>,
}

impl Watched {
    pub fn new(
        sanitizer: &'static Sanitizer,
        program: &Arc<Program>,
        launch: &Launch,
        static_shared_bytes: u32,
    ) -> Watched {
        let as_operation =
            |any: Arc<dyn Any + Send + Sync>| any.downcast::<Operation>().expect("the sanitizer put it there");
        let operation = launch.hooks.clone().map(as_operation);
        if let Some(operation) = &operation {
            operation.launched.get_or_init(|| Launched {
                program: program.clone(),
                grid: launch.grid,
                block: launch.block,
            });
        }
        Watched {
            sanitizer,
            program: program.clone(),
            operation,
            parameter_bytes: launch.params.len() as u64,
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
    pub fn restart(&mut self, watched: &Watched, block: u64, threads: u32, shared_bytes: u32) {
        let notes = &watched.program.notes;
        self.bounds_caches.clear();
        if notes.instrumentation.bounds && !notes.instrumentation.events {
            self.bounds_caches.resize(notes.points.len(), Cell::default());
        }
        let Some(operation) = &watched.operation else { return };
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

    /// [`Context::bounds_caches`](understudy_ir::abi::Context::bounds_caches)
    pub fn bounds_caches(&self) -> u64 {
        self.bounds_caches.as_ptr() as u64
    }

    pub fn is_stuck(&self) -> bool {
        self.waits.is_stuck
    }
}

/// What a [`Machine`] has of a probed launch.
#[derive(Clone, Copy)]
pub struct Watching<'a>(pub &'a Watched, pub &'a RefCell<Knowledge>);

/// The checks at work on the running warp.
pub struct Watch<'a> {
    machine: &'a Machine<'a>,
    watched: &'a Watched,
    sanitizer: &'static Sanitizer,
    operation: &'a Arc<Operation>,
    known: RefMut<'a, Knowledge>,
}

impl<'a> Machine<'a> {
    /// The checks, if there are any.
    #[inline(always)]
    pub fn watch(&'a self) -> Option<Watch<'a>> {
        let Watching(watched, known) = self.watching?;
        let operation = watched.operation.as_ref()?;
        Some(Watch { machine: self, watched, sanitizer: watched.sanitizer, operation, known: known.borrow_mut() })
    }
}

/// One probe of accesses, as a warp runs it.
struct Accesses<'a, 'c> {
    probe: u32,
    group: &'a AccessGroup,
    call: &'a mut Call<'c>,
}

pub(super) fn probe(call: &mut Call, number: u32) -> Outcome {
    let machine = call.machine;
    let Some(Watching(watched, _)) = machine.watching else { unreachable!("a kernel with probes is watched") };
    let probe = &watched.program.notes.points[number as usize];
    if let InstrumentationPoint::Count = probe {
        watched.program.counts[number as usize].1.fetch_add(call.mask().count_ones().into(), Ordering::Relaxed);
        return Ok(());
    }
    let Some(mut watch) = machine.watch() else { return Ok(()) };
    match probe {
        InstrumentationPoint::Access(group) => return watch.access(&mut Accesses { probe: number, group, call }),
        &InstrumentationPoint::Observed { is_used, space } => watch.observed(call, is_used, space),
        &InstrumentationPoint::Fence(scope) => watch.fence(scope),
        InstrumentationPoint::Clock => watch.known.waits.has_moved = true,
        InstrumentationPoint::Converged => watch.met(call),
        InstrumentationPoint::Barrier(facts) => watch.approach(call, number, facts),
        InstrumentationPoint::Epilogue(_) => watch.epilogue(call, number),
        &InstrumentationPoint::Use(how) => watch.use_taints(call, how),
        InstrumentationPoint::Count | InstrumentationPoint::Variable(_) => {}
    }
    Ok(())
}

impl<'a> Watch<'a> {
    #[inline(always)]
    fn access(&mut self, accesses: &mut Accesses) -> Outcome {
        let (group, mask) = (accesses.group, accesses.call.mask());
        (0..accesses.call.results()).for_each(|row| *accesses.call.result_row::<u32>(row) = [0; LANES]);
        if group.order >= Order::Release && self.has_events() {
            self.fence(if group.space == Space::Shared { Scope::Block } else { Scope::System });
        }
        match group.space {
            Space::Shared => self.shared(accesses, accesses.call.row(0), mask),
            Space::Local => _ = self.inside_window(group, Space::Local, accesses.call.row(0), mask),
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
        self.machine.context.warp * LANES as u32 + self.machine.context.first_lane + lane as u32
    }

    fn actor(&self, thread: Option<u32>, line: u32) -> Actor<'a> {
        let launched = self.operation.launched.get().expect("it was set with the launch");
        let ([x, y, z], [columns, rows, _]) =
            (self.machine.context.block_index.map(u64::from), launched.grid.map(u64::from));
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
            let line = self.machine.line;
            let what = &fault.cause;
            self.report(rule, [line, 0], || self.actor(None, line).finding(rule, format_args!("a thread {what}")));
        }
    }

    fn author(&self, lane: usize) -> Author {
        Author::Kernel(format!("at {}", self.actor(Some(self.thread(lane)), self.machine.line).describe()))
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
        let finding = self.actor(Some(self.thread(lane)), self.machine.line).finding(rule, summary);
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
