//! A kernel as the CPU device holds it: prepared at its first launch, with code for each shape of block that it meets.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use understudy_backend::{Fault, FaultKind};
use understudy_ir::{BlockShape, Kernel, Op, PipelineOptions, Request, Target, abi, debug_info::LineTable};
use understudy_options::message::{Escaped, demangle};

use super::instrumented::Instrumented;
use super::interpreter::Program;
use super::site::Site;
use super::tiers::{Engines, Variant};

/// Code is specialised on the first shapes seen. A program that keeps changing them gets code that suits many.
const EXACT_SHAPES: usize = 4;

pub struct Executable {
    pub(super) name: String,
    pub(super) engines: Arc<Engines>,
    lowered: Mutex<Option<Kernel>>,
    prepared: OnceLock<Result<Arc<Prepared>, Fault>>,
    variants: Mutex<Vec<Arc<Variant>>>,
}

impl understudy_backend::Kernel for Executable {}

pub(super) struct Prepared {
    pub kernel: Kernel,
    pub sites: Vec<Site>,
    /// The most rows that a site needs.
    pub site_rows: usize,
    /// How long the module's table of globals must be.
    pub globals: usize,
    pub instructions: u64,
    pub has_loops: bool,
    /// Whether the form depends on the block's shape: false if only the general form can do.
    pub specialises: bool,
    pub instrumented: Option<Instrumented>,
    target: Option<Target>,
    program: OnceLock<Option<Program>>,
}

impl Prepared {
    /// Made at first need, as a kernel that finds its fast form in the cache has none.
    pub fn program(&self) -> Option<&Program> {
        self.program.get_or_init(|| Program::new(self.kernel.entry(), self.target)).as_ref()
    }
}

impl Executable {
    pub fn new(kernel: Kernel, engines: &Arc<Engines>) -> Arc<Executable> {
        Arc::new(Executable {
            name: kernel.name.clone(),
            engines: Arc::clone(engines),
            lowered: Mutex::new(Some(kernel)),
            prepared: OnceLock::new(),
            variants: Mutex::default(),
        })
    }

    /// A failure that is ours or the machine's, not the kernel's.
    pub(super) fn cannot_run(&self, why: impl std::fmt::Display) -> Fault {
        Fault::in_kernel(FaultKind::LaunchFailed, &self.name, format_args!("cannot run: {why}"))
    }

    pub(super) fn prepared(&self) -> Result<&Arc<Prepared>, Fault> {
        self.prepared.get_or_init(|| self.prepare().map(Arc::new)).as_ref().map_err(Clone::clone)
    }

    fn prepare(&self) -> Result<Prepared, Fault> {
        let mut kernel = self.lowered.lock().take().ok_or_else(|| self.cannot_run("preparing it failed before"))?;
        let is_shuffled = self.engines.schedule.is_some();
        let options = PipelineOptions { target: understudy_client::host_target(), keep_races: is_shuffled };
        understudy_ir::prepare(&mut kernel, &options).map_err(|error| self.cannot_run(Escaped(error)))?;
        if let Some(debug_info) = kernel.debug_info.as_ref().filter(|_| self.engines.debugs_kernels) {
            let table = LineTable::new(demangle(&kernel.name), kernel.entry(), debug_info);
            kernel.line_table = Some(table).filter(|table| !table.sources.is_empty());
        }
        let instrumented = Instrumented::take_from(&mut kernel);
        let needs_general_form = kernel.line_table.is_some() || is_shuffled;
        let function = kernel.entry();
        let sites: Vec<Site> =
            abi::sites(function).into_iter().map(|inst| Site::new(function, &function[inst])).collect();
        let global = |op: Op| if let Op::GlobalAddress(index) = op { index as usize + 1 } else { 0 };
        Ok(Prepared {
            site_rows: sites.iter().map(Site::rows).max().unwrap_or(0),
            sites,
            globals: function.all_instructions().map(|inst| global(inst.op)).max().unwrap_or(0),
            instructions: function.all_instructions().count() as u64,
            has_loops: function.blocks.keys().any(|block| function.successors(block).any(|next| next <= block)),
            specialises: !needs_general_form && Request::shapes(&kernel, None) != [None],
            instrumented,
            target: self.engines.target,
            program: OnceLock::new(),
            kernel,
        })
    }

    /// The best code that a launch with this block should have.
    pub(super) fn variant_for(&self, prepared: &Arc<Prepared>, block: [u32; 3]) -> Arc<Variant> {
        let exact = Some(BlockShape::Exact(block));
        let is_welcome = || {
            let variants = self.variants.lock();
            let others = variants.iter().filter(|variant| matches!(variant.shape, Some(BlockShape::Exact(_))));
            variants.iter().any(|variant| variant.shape == exact) || others.count() < EXACT_SHAPES
        };
        let shape = prepared
            .specialises
            .then(|| if is_welcome() { BlockShape::Exact(block) } else { BlockShape::loose(block) });
        self.variant(prepared, shape)
    }

    pub(super) fn variant(&self, prepared: &Arc<Prepared>, shape: Option<BlockShape>) -> Arc<Variant> {
        let mut variants = self.variants.lock();
        variants.iter().find(|variant| variant.shape == shape).cloned().unwrap_or_else(|| {
            let variant = Arc::new(Variant::new(prepared, shape));
            variants.push(Arc::clone(&variant));
            variant
        })
    }
}
