//! Legalises a kernel for an AMD GPU, so that the emitter can be thin and the interpreter can test the rest.
//!
//! AMD's lanes run in lockstep, in waves of 32 or 64, and never wait for one another. A workgroup has one barrier. What
//! is left after [`lower`] asks no more than that: arithmetic, relaxed accesses, integer atomics, fences, that barrier,
//! and the [`Wave`] operations.

mod barriers;
mod builder;
mod collectives;
mod forward_progress;
mod gpu;
mod implicit_args;
pub mod mailbox;
mod memory;
pub(crate) mod pipeline;
mod printf;
mod records;
mod reports;
mod wave;

use std::hash::BuildHasher;

pub use barriers::BARRIER_STATE_BYTES;
pub use gpu::Gpu;
pub use implicit_args::{ImplicitArg, TICK_FRACTION_BITS};
pub use wave::Wave;

use crate::pipeline::{PassObserver, prepare_observed};
use crate::{BlockShape, Function, Intrinsic, Kernel, Op, PipelineOptions, Request, Target, VerifierError, verify};
use pipeline::AmdLowering;

/// The most scratch memory that every target gives a thread, less room for spilled registers.
const MAX_LOCAL_BYTES: u32 = 120 << 10;

/// Why a kernel cannot run on an AMD GPU.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it uses {0}, which the HIP back end does not support")]
    Unsupported(&'static str),
    #[error("it needs {0} bytes of local memory for each thread, and AMD's GPUs give {MAX_LOCAL_BYTES}")]
    TooMuchLocalMemory(u32),
    #[error(transparent)]
    Invalid(#[from] VerifierError),
}

/// A kernel that is ready for the compiler, and what its launches must give it.
pub struct Lowered {
    /// The kernel's name there is its symbol, which differs between requests.
    pub request: Request,
    /// Each takes [`ImplicitArg::BYTES`] of the parameters, from `implicit_args_start` on.
    pub implicit_args: Vec<ImplicitArg>,
    pub implicit_args_start: u32,
    /// Whether it has a scheduler loop for its lanes, because plain lockstep might not make progress.
    pub has_scheduler_loop: bool,
}

/// Fails if a kernel, as lowering from PTX left it, uses what this target lacks.
pub fn check(kernel: &Kernel) -> Result<(), Refusal> {
    for inst in kernel.functions.values().flat_map(Function::all_instructions) {
        let feature = match inst.op {
            Op::Intrinsic(Intrinsic::Malloc | Intrinsic::Free) => "`malloc` or `free`",
            Op::Intrinsic(Intrinsic::Mma(_) | Intrinsic::LoadMatrix(_)) => "tensor cores",
            Op::Intrinsic(Intrinsic::Sample(_) | Intrinsic::SurfaceStore) => "textures or surfaces",
            Op::Intrinsic(Intrinsic::AtomicSwap128) => "128-bit atomics",
            _ => continue,
        };
        return Err(Refusal::Unsupported(feature));
    }
    Ok(())
}

/// Takes a kernel as lowering from PTX left it. `stack_bytes` matters only to one that recurses.
pub fn lower(kernel: Kernel, gpu: Gpu, shape: BlockShape, stack_bytes: u32) -> Result<Lowered, Refusal> {
    lower_observed(kernel, gpu, shape, stack_bytes, &mut ())
}

/// The same, telling `observer` of each pass.
pub fn lower_observed(
    mut kernel: Kernel,
    gpu: Gpu,
    shape: BlockShape,
    stack_bytes: u32,
    observer: &mut dyn PassObserver,
) -> Result<Lowered, Refusal> {
    check(&kernel)?;
    let mut lowering = AmdLowering::new(&kernel, shape);
    pipeline::LINK_BUILTINS.run(&mut kernel, &mut lowering, observer);
    prepare_observed(&mut kernel, &PipelineOptions::new(Some(Target::Amd(gpu))), observer)?;
    fix_stack_size(&mut kernel, stack_bytes)?;
    for pass in pipeline::PASSES {
        pass.run(&mut kernel, &mut lowering, observer);
    }
    verify(&kernel)?;

    // Blocks that wait for one another count on the occupancy that code for the largest block is sure of.
    let shape = Some(if lowering.needs_scheduler_loop { BlockShape::Any } else { shape });
    let mut request = Request { target: Target::Amd(gpu), shape, kernel };
    request.kernel.name = symbol(&request);
    Ok(Lowered {
        request,
        implicit_args_start: lowering.implicit_args.start,
        implicit_args: lowering.implicit_args.list,
        has_scheduler_loop: lowering.needs_scheduler_loop,
    })
}

/// Makes the stack part of the entry's frame, since a code object states the size of its scratch memory.
fn fix_stack_size(kernel: &mut Kernel, stack_bytes: u32) -> Result<(), Refusal> {
    let local_bytes = kernel.local_bytes(stack_bytes).unwrap_or(u32::MAX);
    if local_bytes > MAX_LOCAL_BYTES {
        return Err(Refusal::TooMuchLocalMemory(local_bytes));
    }
    kernel.requirements.stack = false;
    kernel.entry_mut().frame_bytes = local_bytes;
    Ok(())
}

/// The kernel's name with a suffix that tells its variants apart in a profile. Demanglers take it for a clone's.
fn symbol(request: &Request) -> String {
    let name = request.kernel.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{name}.{}", rustc_hash::FxBuildHasher.hash_one(request.to_bytes()))
}

/// The names of the passes that only a kernel for an AMD GPU goes through.
pub fn pass_names() -> impl Iterator<Item = &'static str> {
    std::iter::once(&pipeline::LINK_BUILTINS).chain(pipeline::PASSES).map(|pass| pass.name)
}
