//! Lowers a kernel to what an AMD GPU does by itself, so that the emitter can be thin and the interpreter can test the rest.
//!
//! AMD's lanes run in lockstep, in waves of 32 or 64, and never wait for one another. A workgroup has one barrier. What is
//! left after [`lower`] asks no more than that: arithmetic, relaxed accesses, integer atomics, fences, that barrier, and
//! the [`Wave`] operations.

mod barriers;
mod control;
mod extras;
mod gpu;
pub mod mailbox;
mod memory;
mod reports;
mod turns;
mod warps;
mod wave;

pub use extras::Extra;
pub use gpu::Gpu;
pub use wave::Wave;

use std::hash::BuildHasher;

use crate::analysis::{Cfg, polling_blocks};
use crate::passes::{PipelineOptions, prepare, simplify, variables};
use crate::simt::vectorised::{ExecutionMode, VectorisedPlan};
use crate::{BlockShape, Function, Intrinsic, Kernel, Op, Request, Target, VerifierError, verify};
use extras::Extras;

/// The most scratch memory that every target gives a thread, less room for spilt registers.
const MAX_LOCAL_BYTES: u32 = 120 << 10;
/// What a block needs of shared memory beyond its own: a place for [`Extra::BarrierState`].
pub const BARRIER_STATE_BYTES: u32 = 128;
/// [`Intrinsic::GlobalTimer`] is left as a count of the GPU's ticks, and this many bits of [`Extra::TickLength`] are a fraction.
pub const TICK_FRACTION_BITS: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it uses {0}, which the HIP back end does not support")]
    Unsupported(&'static str),
    #[error("it needs {0} bytes of local memory for each thread, and AMD's GPUs give {MAX_LOCAL_BYTES}")]
    TooMuchLocalMemory(u32),
    #[error(transparent)]
    VerifierError(#[from] VerifierError),
}

/// A kernel that is ready for the compiler, and what its launches must give it.
pub struct Lowered {
    /// The kernel's name there is its symbol, which differs between requests.
    pub request: Request,
    /// Each takes eight bytes of the parameters, from `extras_start`.
    pub extras: Vec<Extra>,
    pub extras_start: u32,
    /// Whether its lanes [take turns](turns) instead of running in plain lockstep.
    pub takes_turns: bool,
}

/// Fails if a kernel, as lowering from PTX left it, uses what this target lacks.
pub fn check(kernel: &Kernel) -> Result<(), Refusal> {
    let lack = |op: Op| match op {
        Op::Intrinsic(Intrinsic::Malloc | Intrinsic::Free) => Some("`malloc` or `free`"),
        Op::Intrinsic(Intrinsic::Mma(_) | Intrinsic::LoadMatrix(_)) => Some("tensor cores"),
        Op::Intrinsic(Intrinsic::Sample(_) | Intrinsic::SurfaceStore) => Some("textures or surfaces"),
        Op::Intrinsic(Intrinsic::AtomicSwap128) => Some("128-bit atomics"),
        _ => None,
    };
    let found = kernel.functions.values().flat_map(Function::all_instructions).find_map(|inst| lack(inst.op));
    found.map_or(Ok(()), |what| Err(Refusal::Unsupported(what)))
}

/// Takes a kernel as lowering from PTX left it. `stack_bytes` matters only to one that recurses.
pub fn lower(mut kernel: Kernel, gpu: Gpu, shape: BlockShape, stack_bytes: u32) -> Result<Lowered, Refusal> {
    check(&kernel)?;
    let mut extras = Extras::after(kernel.parameter_bytes);
    reports::provide_routines(&mut kernel, &mut extras);
    kernel.parameter_bytes = extras.end();
    prepare(&mut kernel, &PipelineOptions::new(Some(Target::Amd(gpu))))?;

    let local_bytes = kernel.local_bytes(stack_bytes).unwrap_or(u32::MAX);
    if local_bytes > MAX_LOCAL_BYTES {
        return Err(Refusal::TooMuchLocalMemory(local_bytes));
    }
    kernel.requirements.stack = false;
    let function = kernel.entry_mut();
    function.frame_bytes = local_bytes;

    let takes_turns = !suits_lockstep(function, shape);
    reports::replace_traps(function, &mut extras);
    barriers::run(function, &mut extras);
    if takes_turns {
        turns::run(function, &mut extras);
    }
    warps::run(function);
    memory::run(function);
    extras.replace_launch_values(function, shape);
    variables::promote(function);
    simplify::run(function);
    *function = function.compacted(&Cfg::new(function).order);

    kernel.parameter_bytes = extras.end();
    verify(&kernel)?;
    // Blocks that wait for one another count on the occupancy that code for the largest block is sure of.
    let shape = Some(if takes_turns { BlockShape::Any } else { shape });
    let mut request = Request { target: Target::Amd(gpu), shape, kernel };
    request.kernel.name = symbol(&request);
    Ok(Lowered { request, extras_start: extras.start, extras: extras.list, takes_turns })
}

/// Whether lanes in lockstep always find their partners with them, and never spin on what an idle lane must do.
fn suits_lockstep(function: &Function, shape: BlockShape) -> bool {
    match function.all_instructions().any(|inst| matches!(inst.op, Op::Barrier(_) | Op::Warp(_))) {
        true => {
            VectorisedPlan::new(function, shape).is_ok_and(|plan| matches!(plan.mode, ExecutionMode::WarpLoops { .. }))
        }
        false => polling_blocks(function, &Cfg::new(function)).is_empty(),
    }
}

/// The kernel's name with a suffix that tells its versions apart in a profile. Demanglers take it for a clone's.
fn symbol(request: &Request) -> String {
    let name = request.kernel.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{name}.{}", rustc_hash::FxBuildHasher.hash_one(request.to_bytes()))
}
