//! The pipeline: the passes that leave a lowered kernel as one function of primitive operations, in their order.
//!
//! What it does depends on the kernel and the [`PipelineOptions`] alone, never on the machine that it runs on.

use crate::passes::{
    canonicalise_arm_nans, canonicalise_nans, contract_fma, if_convert, infer_address_spaces, inline, insert_barriers,
    interleave_locals, local_cse, loops, lower_calls, mem2reg, narrow, renumber, simplify,
};
use crate::{Function, Kernel, Target, VerifierError, instrument, legalise, verify};

/// What the passes know beyond the kernel itself.
#[derive(Clone, Copy, Debug)]
pub struct PipelineOptions {
    /// The processor that will run the kernel. `None` is an x86-64 without AVX2, on which it is interpreted.
    pub target: Option<Target>,
    /// Hide no race, not even one that a GPU forgives.
    pub keep_races: bool,
}

impl PipelineOptions {
    pub fn new(target: Option<Target>) -> PipelineOptions {
        PipelineOptions { target, keep_races: false }
    }

    fn is_for_cpu(&self) -> bool {
        !matches!(self.target, Some(Target::Amd(_)))
    }

    /// Whether the target has a mode that flushes subnormals exactly as PTX's `.ftz` does.
    fn can_flush_subnormals(&self) -> bool {
        matches!(self.target, Some(Target::Avx2 | Target::Avx512))
    }
}

pub struct Pass {
    pub name: &'static str,
    pub(crate) applies: fn(&PipelineOptions) -> bool,
    body: PassBody,
}

enum PassBody {
    OnEachFunction(fn(&mut Function)),
    OnKernel(fn(&mut Kernel, &PipelineOptions)),
}

pub const PASSES: &[Pass] = &[
    Pass::on_functions("mem2reg", mem2reg::promote),
    Pass::on_functions("simplify", simplify::run),
    Pass::on_kernel("inline", |kernel, _| inline::run(kernel)),
    Pass::on_kernel("lower-calls", |kernel, _| lower_calls::run(kernel)),
    Pass::on_functions("simplify", simplify::run),
    Pass::on_functions("contract-fma", contract_fma::run),
    Pass::on_functions("canonicalise-nans", canonicalise_nans::run),
    Pass::on_kernel("legalise", |kernel, options| legalise::run(kernel, options.can_flush_subnormals())),
    Pass::on_functions("canonicalise-arm-nans", canonicalise_arm_nans::run)
        .only_if(|options| options.target == Some(Target::Neon)),
    Pass::on_kernel("instrument", |kernel, _| instrument::run(kernel)),
    Pass::on_functions("infer-address-spaces", infer_address_spaces::run).only_if(PipelineOptions::is_for_cpu),
    Pass::on_functions("interleave-locals", interleave_locals::run).only_if(PipelineOptions::is_for_cpu),
    Pass::on_functions("narrow", narrow::run).only_if(PipelineOptions::is_for_cpu),
    Pass::on_functions("simplify", simplify::run),
    Pass::on_functions("if-convert", if_convert::run),
    Pass::on_functions("local-cse", local_cse::run),
    Pass::on_functions("merge-latches", loops::merge_latches),
    Pass::on_kernel("insert-barriers", |kernel, _| insert_barriers::run(kernel))
        .only_if(|options| options.is_for_cpu() && !options.keep_races),
    Pass::on_functions("renumber", renumber::run),
];

impl Pass {
    pub(crate) const fn on_functions(name: &'static str, run: fn(&mut Function)) -> Pass {
        Pass { name, applies: |_| true, body: PassBody::OnEachFunction(run) }
    }

    const fn on_kernel(name: &'static str, run: fn(&mut Kernel, &PipelineOptions)) -> Pass {
        Pass { name, applies: |_| true, body: PassBody::OnKernel(run) }
    }

    const fn only_if(self, applies: fn(&PipelineOptions) -> bool) -> Pass {
        Pass { applies, ..self }
    }

    pub(crate) fn run(&self, kernel: &mut Kernel, options: &PipelineOptions) {
        match self.body {
            PassBody::OnEachFunction(run) => kernel.functions.values_mut().for_each(run),
            PassBody::OnKernel(run) => run(kernel, options),
        }
    }
}

/// Is told of each pass, so that it can time it or print what it left.
pub trait PassObserver {
    fn before_pass(&mut self, _name: &'static str) {}

    fn after_pass(&mut self, _name: &'static str, _kernel: &Kernel) {}
}

impl PassObserver for () {}

/// Runs the passes. The kernel is verified before and after, since engines trust it; debug builds verify after each.
pub fn prepare(kernel: &mut Kernel, options: &PipelineOptions) -> Result<(), VerifierError> {
    prepare_observed(kernel, options, &mut ())
}

pub fn prepare_observed(
    kernel: &mut Kernel,
    options: &PipelineOptions,
    observer: &mut dyn PassObserver,
) -> Result<(), VerifierError> {
    verify(kernel)?;
    for (index, pass) in PASSES.iter().enumerate().filter(|(_, pass)| (pass.applies)(options)) {
        observer.before_pass(pass.name);
        pass.run(kernel, options);
        observer.after_pass(pass.name, kernel);
        if cfg!(debug_assertions) || index + 1 == PASSES.len() {
            verify(kernel).map_err(|error| error.after(pass.name))?;
        }
    }
    Ok(())
}
