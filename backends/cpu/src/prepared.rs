//! A kernel after the pass pipeline, with what every launch of it needs to know.

use std::fmt::Display;
use std::sync::OnceLock;

use understudy_backend::{Fault, FaultKind};
use understudy_ir::debug_info::LineTable;
use understudy_ir::{Kernel, Op, PipelineOptions, Request, Target, abi};
use understudy_options::message::{Escaped, demangle};

use crate::dispatch;
use crate::exec::{Instrumented, KernelTables};
use crate::interpreter::Program;

/// The settings that change how a kernel is prepared.
#[derive(Clone, Copy)]
pub struct PrepareOptions {
    /// The instructions that both engines use. `None` is the baseline, for which nothing is compiled.
    pub target: Option<Target>,
    /// Whether `--schedule` is on.
    pub is_shuffled: bool,
    /// Whether kernels are compiled with DWARF, and shown to gdb.
    pub debugs_kernels: bool,
}

pub struct PreparedKernel {
    pub kernel: Kernel,
    pub tables: KernelTables,
    /// The most operands that a call site has.
    pub most_operands: usize,
    /// How long the module's table of globals must be.
    pub globals: usize,
    pub instructions: u64,
    pub has_loops: bool,
    /// Whether its code depends on the block's shape. It does not if only the SIMT fallback can run it.
    pub specialises: bool,
    target: Option<Target>,
    program: OnceLock<Option<Program>>,
}

/// A failure that is ours or the machine's, not the kernel's.
pub fn cannot_run(kernel: &str, why: impl Display) -> Fault {
    Fault::in_kernel(FaultKind::LaunchFailed, kernel, format_args!("cannot run: {why}"))
}

impl PreparedKernel {
    /// Runs the passes on a kernel as lowering left it.
    pub fn new(mut kernel: Kernel, options: PrepareOptions) -> Result<PreparedKernel, Fault> {
        let name = kernel.name.clone();
        let pipeline = PipelineOptions { target: understudy_client::host_target(), keep_races: options.is_shuffled };
        understudy_ir::prepare(&mut kernel, &pipeline).map_err(|error| cannot_run(&name, Escaped(error)))?;
        if options.debugs_kernels
            && let Some(debug_info) = &kernel.debug_info
        {
            let table = LineTable::new(demangle(&name), kernel.entry(), debug_info);
            kernel.line_table = (!table.sources.is_empty()).then_some(table);
        }
        let instrumented = Instrumented::take_from(&mut kernel);
        let source_lookup = kernel.source_lookup.take();

        let function = kernel.entry();
        let sites: Vec<_> =
            abi::call_sites(function).into_iter().map(|inst| dispatch::bind(function, &function[inst])).collect();
        let globals_needed = |op: Op| if let Op::GlobalAddress(index) = op { index as usize + 1 } else { 0 };
        // gdb's line tables and `--schedule` both need the SIMT fallback.
        let needs_fallback = kernel.line_table.is_some() || options.is_shuffled;
        Ok(PreparedKernel {
            most_operands: sites.iter().map(|bound| bound.site.operand_count()).max().unwrap_or(0),
            tables: KernelTables { name, sites, instrumented, source_lookup },
            globals: function.all_instructions().map(|inst| globals_needed(inst.op)).max().unwrap_or(0),
            instructions: function.all_instructions().count() as u64,
            has_loops: function.blocks.keys().any(|block| function.successors(block).any(|next| next <= block)),
            specialises: !needs_fallback && Request::shapes(&kernel, None) != [None],
            target: options.target,
            program: OnceLock::new(),
            kernel,
        })
    }

    /// Its name in the PTX.
    pub fn name(&self) -> &str {
        &self.tables.name
    }

    /// Decoded at first need, since a kernel that finds its vectorised form in the cache has none. `None` if there is
    /// no memory for it.
    pub fn program(&self) -> Option<&Program> {
        self.program.get_or_init(|| Program::new(self.kernel.entry(), self.target)).as_ref()
    }
}
