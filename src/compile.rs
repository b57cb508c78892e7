//! `compile`: fills the cache ahead of a run, or shows what the compiler makes of a kernel.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use understudy_client::Compiler;
use understudy_ir::amd::Gpu;
use understudy_ir::{BlockShape, Request, Target};
use understudy_options::CpuFeatures;
use understudy_options::message::say;

use crate::kernels::{Module, Selection};
use crate::{counted, jit, parallel};

#[derive(clap::Args)]
pub struct Compile {
    /// Print the code at this stage, and leave the cache alone
    #[arg(long, value_enum, value_name = "BOUNCE_BUFFER")]
    emit: Option<Stage>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stage {
    /// Understudy's own IR, after its passes
    Ir,
    /// LLVM's IR, after optimisation
    Llvm,
    /// Assembly for this machine, or for the AMD GPU
    Asm,
}

#[derive(Default)]
struct Tally {
    compiled: AtomicUsize,
    cached: AtomicUsize,
    failed: AtomicUsize,
}

impl Tally {
    /// One failure does not stop the rest.
    fn unless_failed<T>(&self, outcome: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            say(format_args!("{error:#}"));
            self.failed.fetch_add(1, Relaxed);
        };
        outcome.inspect_err(report).ok()
    }
}

impl Compile {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let (tally, compiler) = (Tally::default(), Compiler::new(&self.selection.settings.options));
        let gpu = self.selection.gpu()?;
        self.selection.for_each_module(|module| {
            match (tally.unless_failed(module), self.emit) {
                (None, _) => {}
                (Some(module), None) => self.fill_cache(&module, gpu, &compiler, &tally),
                (Some(module), Some(stage)) => {
                    let listings = module.kernels.iter().map(|&index| self.listing(&module, gpu, index, stage));
                    for listing in listings.filter_map(|listing| tally.unless_failed(listing)) {
                        writeln!(out, "{listing}")?;
                    }
                }
            }
            Ok(())
        })?;
        if self.emit.is_none() {
            let compiled = counted(tally.compiled.into_inner(), "kernel");
            writeln!(out, "Compiled {compiled}; {} already in the cache", tally.cached.into_inner())?;
        }
        let failed = tally.failed.into_inner();
        ensure!(failed == 0, "{}", counted(failed, "error"));
        Ok(())
    }

    /// What the library will ask for when it launches a kernel, the best first.
    fn requests(&self, module: &Module, gpu: Option<Gpu>, index: usize) -> Result<Vec<Request>> {
        if let Some(gpu) = gpu {
            let shapes = self
                .selection
                .block
                .map_or(vec![BlockShape::Linear, BlockShape::Any], |block| vec![BlockShape::Exact(block)]);
            return shapes.into_iter().map(|shape| Ok(module.prepare_for(gpu, index, shape)?.request)).collect();
        }
        let kernel = module.prepare(index)?;
        // A named target need not be this machine's: the cache may be meant for another.
        let target = match self.selection.settings.options.cpu_features {
            Some(CpuFeatures::Baseline) => None,
            None => understudy_client::host_target(),
            _ if cfg!(target_arch = "aarch64") => understudy_client::host_target(),
            Some(CpuFeatures::Avx2) => Some(Target::Avx2),
            Some(CpuFeatures::Avx512) => Some(Target::Avx512),
        };
        let target = target.context("the compiler needs a processor with AVX2")?;
        let shapes = Request::shapes(&kernel, self.selection.block);
        Ok(shapes.into_iter().map(|shape| Request { target, shape, kernel: kernel.clone() }).collect())
    }

    fn listing(&self, module: &Module, gpu: Option<Gpu>, index: usize, stage: Stage) -> Result<String> {
        let list = match stage {
            Stage::Ir if gpu.is_none() => return Ok(module.prepare(index)?.to_string()),
            Stage::Ir => |request: &Request| Ok(request.kernel.to_string()),
            Stage::Llvm => jit::llvm_ir,
            Stage::Asm => jit::assembly,
        };
        list(&self.requests(module, gpu, index)?[0]).map_err(|error| anyhow!(error))
    }

    fn fill_cache(&self, module: &Module, gpu: Option<Gpu>, compiler: &Compiler, tally: &Tally) {
        let compile = |index: usize| {
            let mut count = &tally.cached;
            let name = &module.program.kernels()[index].name;
            for request in self.requests(module, gpu, index)?.iter().map(Request::to_bytes) {
                if compiler.cached(&request).is_none() {
                    compiler.compile(&request, name).with_context(|| format!("cannot compile kernel `{name}`"))?;
                    count = &tally.compiled;
                }
            }
            Ok(count.fetch_add(1, Relaxed))
        };
        parallel::map(&self.selection.settings.options, &module.kernels, |&index| tally.unless_failed(compile(index)));
    }
}
