//! `compile`: fills the cache ahead of a run, or shows what the compiler makes of a kernel.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::PossibleValuesParser;
use understudy_client::{Compiler, host_target};
use understudy_ir::amd::Gpu;
use understudy_ir::pipeline::PassObserver;
use understudy_ir::simt::fallback::FallbackPlan;
use understudy_ir::simt::vectorised::VectorisedPlan;
use understudy_ir::{BlockShape, Request, Target};
use understudy_options::CpuFeatures;
use understudy_options::message::say;

use crate::kernels::{Module, Selection};
use crate::pass_report::{PassReport, pass_names};
use crate::words::counted;
use crate::{jit, parallel};

#[derive(clap::Args)]
pub struct Compile {
    /// Print the code at this stage, and leave the cache alone
    #[arg(long, value_enum, value_name = "STAGE")]
    emit: Option<Stage>,
    /// Print the IR after these passes, and leave the cache alone
    #[arg(long, value_name = "PASS", value_delimiter = ',', value_parser = PossibleValuesParser::new(pass_names()))]
    print_after: Vec<String>,
    /// Print how long each pass takes, up to the stage of --emit, and leave the cache alone
    #[arg(long)]
    time_passes: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Stage {
    /// Understudy's own IR, after its passes
    Ir,
    /// The plan for the CPU: the kernel's regions, and the uniformity of each value
    Regions,
    /// LLVM's IR, after optimisation
    Llvm,
    /// Assembly for this machine, or for the AMD GPU
    Asm,
}

#[derive(Default)]
struct Counts {
    compiled: AtomicUsize,
    cached: AtomicUsize,
    failed: AtomicUsize,
}

impl Counts {
    /// Reports and counts a failure, which does not stop the rest.
    fn unless_failed<T>(&self, result: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            say(format_args!("{error:#}"));
            self.failed.fetch_add(1, Relaxed);
        };
        result.inspect_err(report).ok()
    }
}

impl Compile {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let counts = Counts::default();
        let compiler = Compiler::new(&self.selection.settings.options);
        let gpu = self.selection.gpu()?;
        ensure!(gpu.is_none() || self.emit != Some(Stage::Regions), "only code for the CPU has regions");
        let fills_cache = self.emit.is_none() && self.print_after.is_empty() && !self.time_passes;
        self.selection.for_each_module(|module| {
            let Some(module) = counts.unless_failed(module) else { return Ok(()) };
            if fills_cache {
                self.fill_cache(&module, gpu, &compiler, &counts);
                return Ok(());
            }
            for &index in &module.kernels {
                let mut report = PassReport::new(&self.print_after);
                let listing = self.listing(&module, gpu, index, &mut report);
                // These come even if a pass has failed, since that is when they are most wanted.
                out.write_all(report.dumps.as_bytes())?;
                if let Some(Some(listing)) = counts.unless_failed(listing) {
                    writeln!(out, "{listing}")?;
                }
                if self.time_passes {
                    out.write_all(report.time_table(module.name(index)).as_bytes())?;
                }
            }
            Ok(())
        })?;
        if fills_cache {
            let compiled = counted(counts.compiled.into_inner(), "kernel");
            writeln!(out, "Compiled {compiled}; {} already in the cache", counts.cached.into_inner())?;
        }
        let failed = counts.failed.into_inner();
        ensure!(failed == 0, "{}", counted(failed, "error"));
        Ok(())
    }

    /// A target that is named need not be this machine's: the cache may be meant for another.
    fn cpu_target(&self) -> Result<Target> {
        let target = match self.selection.settings.options.cpu_features {
            Some(CpuFeatures::Baseline) => None,
            None => host_target(),
            _ if cfg!(target_arch = "aarch64") => host_target(),
            Some(CpuFeatures::Avx2) => Some(Target::Avx2),
            Some(CpuFeatures::Avx512) => Some(Target::Avx512),
        };
        target.context("the compiler needs a processor with AVX2")
    }

    /// What the library will ask for when it launches a kernel, the best first.
    fn requests(&self, module: &Module, gpu: Option<Gpu>, index: usize) -> Result<Vec<Request>> {
        let block = self.selection.block;
        if let Some(gpu) = gpu {
            let shapes =
                block.map_or(vec![BlockShape::Linear, BlockShape::Any], |block| vec![BlockShape::Exact(block)]);
            return shapes
                .into_iter()
                .map(|shape| Ok(module.prepare_for_amd(gpu, index, shape, &mut ())?.request))
                .collect();
        }
        self.cpu_requests(module, index, &mut ())
    }

    fn cpu_requests(&self, module: &Module, index: usize, observer: &mut dyn PassObserver) -> Result<Vec<Request>> {
        let target = self.cpu_target()?;
        let kernel = module.prepare(index, Some(target), observer)?;
        let shapes = Request::shapes(&kernel, self.selection.block);
        Ok(shapes.into_iter().map(|shape| Request { target, shape, kernel: kernel.clone() }).collect())
    }

    /// Takes a kernel as far as `--emit` asks, or else through the passes. Gives what `--emit` is to print.
    fn listing(
        &self,
        module: &Module,
        gpu: Option<Gpu>,
        index: usize,
        report: &mut PassReport,
    ) -> Result<Option<String>> {
        let request = match (gpu, self.emit) {
            (Some(gpu), _) => module.prepare_for_amd(gpu, index, self.selection.shape(), report)?.request,
            // The IR is of use even where there is no compiler.
            (None, None | Some(Stage::Ir)) => {
                let kernel = module.prepare(index, self.cpu_target().ok().or(host_target()), report)?;
                return Ok(self.emit.map(|_| kernel.to_string()));
            }
            (None, _) => self.cpu_requests(module, index, report)?.swap_remove(0),
        };
        let listing = match self.emit {
            None => return Ok(None),
            Some(Stage::Ir) => Ok(request.kernel.to_string()),
            Some(Stage::Regions) => Ok(regions(&request, report)),
            Some(Stage::Llvm) => report.time("plan, emit and optimise LLVM IR", || jit::llvm_ir(&request)),
            Some(Stage::Asm) => report.time("plan, and all of LLVM", || jit::assembly(&request)),
        };
        listing.map(Some).map_err(|error| anyhow!(error))
    }

    fn fill_cache(&self, module: &Module, gpu: Option<Gpu>, compiler: &Compiler, counts: &Counts) {
        let compile = |index: usize| {
            let name = module.name(index);
            let mut count = &counts.cached;
            for request in self.requests(module, gpu, index)?.iter().map(Request::to_bytes) {
                if compiler.cached(&request).is_none() {
                    compiler.compile(&request, name).with_context(|| format!("cannot compile kernel `{name}`"))?;
                    count = &counts.compiled;
                }
            }
            count.fetch_add(1, Relaxed);
            Ok(())
        };
        parallel::map(&self.selection.settings.options, &module.kernels, |&index| counts.unless_failed(compile(index)));
    }
}

/// The plan from which LLVM's IR would be made.
fn regions(request: &Request, report: &mut PassReport) -> String {
    let kernel = &request.kernel;
    let shape = request.shape.unwrap_or(BlockShape::Any);
    match report.time("plan regions", || VectorisedPlan::for_target(kernel, shape, request.target)) {
        Ok(plan) => format!("kernel {:?}\n{plan}", kernel.name),
        Err(bailout) => {
            let plan = report.time("plan the SIMT fallback", || FallbackPlan::new(kernel.entry()));
            format!("kernel {:?} // not vectorised: {bailout}\n{plan}", kernel.name)
        }
    }
}
