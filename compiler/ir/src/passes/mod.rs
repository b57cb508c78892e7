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

use crate::analysis::Flow;
use crate::{Function, Kernel, Malformed, abi, expand, probes, verify};

enum Pass {
    Each(fn(&mut Function)),
    Whole(fn(&mut Kernel)),
    /// One for the CPU, and one for a GPU.
    Either(&'static [Pass; 2]),
}

#[derive(Clone, Copy)]
pub(crate) enum Device {
    Cpu,
    Gpu,
}

impl Pass {
    fn run(&self, kernel: &mut Kernel, device: Device) {
        match self {
            Pass::Each(pass) => kernel.functions.values_mut().for_each(pass),
            Pass::Whole(pass) => pass(kernel),
            Pass::Either(passes) => passes[device as usize].run(kernel, device),
        }
    }
}

const PIPELINE: &[(&str, Pass)] = &[
    ("promote variables", Pass::Each(variables::promote)),
    ("simplify", Pass::Each(simplify::run)),
    ("inline", Pass::Whole(inline::run)),
    ("calls to jumps", Pass::Whole(calls_to_jumps::run)),
    ("simplify", Pass::Each(simplify::run)),
    ("fuse", Pass::Each(fuse::run)),
    ("settle NaNs", Pass::Each(nan::run)),
    ("expand", Pass::Either(&[Pass::Whole(expand::run), Pass::Whole(expand::run_without_flushing)])),
    ("Arm's NaNs", Pass::Either(&[Pass::Each(nan::run_for_arm), Pass::Whole(|_| ())])),
    ("probes", Pass::Whole(probes::run)),
    ("interleave locals", Pass::Either(&[Pass::Each(interleave_locals::run), Pass::Whole(|_| ())])),
    ("narrow", Pass::Either(&[Pass::Each(narrow::run), Pass::Whole(|_| ())])),
    ("simplify", Pass::Each(simplify::run)),
    ("flatten", Pass::Each(flatten::run)),
    ("repeats", Pass::Each(repeats::run)),
    ("single latches", Pass::Each(loops::single_latches)),
    ("broadcasts", Pass::Either(&[Pass::Whole(broadcasts::run), Pass::Whole(|_| ())])),
    ("renumber", Pass::Each(renumber)),
];

/// Leaves a lowered kernel as one function of primitive operations, without variables or calls.
///
/// The kernel is verified before and after, since engines trust it; debug builds verify after every pass.
pub fn prepare(kernel: &mut Kernel) -> Result<(), Malformed> {
    prepare_for(kernel, Device::Cpu)
}

pub(crate) fn prepare_for(kernel: &mut Kernel, device: Device) -> Result<(), Malformed> {
    verify(kernel)?;
    for (index, (name, pass)) in PIPELINE.iter().enumerate() {
        pass.run(kernel, device);
        if cfg!(debug_assertions) || index + 1 == PIPELINE.len() {
            verify(kernel)
                .map_err(|error| Malformed { problem: format!("after {name}: {}", error.problem), ..error })?;
        }
    }
    Ok(())
}

/// Numbers blocks, values and sites in the order of the flow, so that equal kernels make equal requests.
fn renumber(function: &mut Function) {
    *function = function.compacted(&Flow::of(function).order);
    for (site, inst) in (0..).zip(abi::sites(function)) {
        function[inst].site = site;
    }
}
