//! The passes between lowering and the engines.

mod broadcasts;
mod calls_to_jumps;
pub(crate) mod dead_code;
mod flatten;
pub mod fuse;
mod inline;
mod interleave_locals;
pub(crate) mod loops;
pub mod nan;
mod narrow;
mod peephole;
mod repeats;
pub(crate) mod simplify;
pub(crate) mod variables;

use crate::analysis::Cfg;
use crate::{Function, Kernel, Target, VerifierError, abi, expand, instrument, verify};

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
}

/// Leaves a lowered kernel as one function of primitive operations, without variables or calls.
pub fn prepare(kernel: &mut Kernel, options: &PipelineOptions) -> Result<(), VerifierError> {
    let each = |kernel: &mut Kernel, pass: fn(&mut Function)| kernel.functions.values_mut().for_each(pass);
    let is_cpu = !matches!(options.target, Some(Target::Amd(_)));
    verify(kernel)?;
    each(kernel, variables::promote);
    each(kernel, simplify::run);
    inline::run(kernel);
    calls_to_jumps::run(kernel);
    each(kernel, simplify::run);
    each(kernel, fuse::run);
    each(kernel, nan::run);
    expand::run(kernel, matches!(options.target, Some(Target::Avx2 | Target::Avx512)));
    if options.target == Some(Target::Neon) {
        each(kernel, nan::run_for_arm);
    }
    instrument::run(kernel);
    if is_cpu {
        each(kernel, interleave_locals::run);
        each(kernel, narrow::run);
    }
    each(kernel, simplify::run);
    each(kernel, flatten::run);
    each(kernel, repeats::run);
    each(kernel, loops::single_latches);
    if is_cpu && !options.keep_races {
        broadcasts::run(kernel);
    }
    each(kernel, renumber);
    verify(kernel)
}

/// Numbers blocks, values and sites in the order of the CFG, so that equal kernels make equal requests.
fn renumber(function: &mut Function) {
    *function = function.compacted(&Cfg::new(function).order);
    for (site, inst) in (0..).zip(abi::sites(function)) {
        function[inst].site = site;
    }
}
