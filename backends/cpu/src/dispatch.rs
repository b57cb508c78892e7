//! Joins the engines to the builtins: chooses the builtin of each call site, and takes compiled code's calls.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;
use understudy_backend::lanes::{LaneVector, Operands, lanes_of};
use understudy_backend::{FaultKind, with_lane};
use understudy_ir::{Function, Instruction, Intrinsic, Op, Trap, abi};

use crate::builtins::{
    atomics, group_check, heap, instrument, ldmatrix, memory, mma, printf, swap128, texture, uniform, warp,
};
use crate::exec::traps::{Callback, RaisedTrap, callback_address};
use crate::exec::{BoundSite, Builtin, CallSite, ExecResult, ExecutionContext};

/// The instruction must be a [call site](abi::is_call_site).
pub fn bind(function: &Function, inst: &Instruction) -> BoundSite {
    let site = CallSite::new(function, inst);
    let builtin: Builtin = match site.op {
        Op::Intrinsic(_) => intrinsic,
        Op::Warp(_) => warp::execute,
        Op::Load(_) | Op::Store(_) => memory::builtin_for(&site),
        Op::Atomic(..) => atomics::builtin_for(&site),
        op => unreachable!("`{op}` is no call site"),
    };
    BoundSite { site, builtin }
}

/// The [`Builtin`] of every intrinsic.
unsafe fn intrinsic(context: &ExecutionContext, site: &CallSite, mask: u32, vectors: &[LaneVector]) -> ExecResult {
    let Op::Intrinsic(intrinsic) = site.op else { unreachable!("this builtin is for intrinsics") };
    // SAFETY: a builtin is given vectors of its site's types, of which no result overlaps an argument.
    let operands = &mut unsafe { Operands::new(&site.args, &site.results, vectors, mask) };
    match intrinsic {
        Intrinsic::Printf => printf::print(context, operands)?,
        Intrinsic::AssertFail => printf::fail_assertion(context, operands)?,
        Intrinsic::Malloc => heap::allocate(context, operands),
        Intrinsic::Free => heap::free(context, operands)?,
        Intrinsic::GlobalTimer => uniform::give(operands, uniform::nanoseconds()),
        Intrinsic::GridWorkspace => uniform::give(operands, context.launch().workspace_address()),
        Intrinsic::Multiprocessors => uniform::give(operands, context.launch().multiprocessors.into()),
        Intrinsic::LaunchNumber => uniform::give(operands, context.launch().number),
        Intrinsic::Sample(sample) => texture::sample(context, operands, sample)?,
        // SAFETY: the operands are the kernel's own, and a context exists only where it may write through its
        // addresses.
        Intrinsic::SurfaceStore => unsafe { texture::store_texel(context, operands) }?,
        // SAFETY: the operands are the kernel's own, and a context exists only where it may write through its
        // addresses.
        Intrinsic::AtomicSwap128 => unsafe { swap128::swap(context, site, operands) }?,
        Intrinsic::LoadMatrix(load) => ldmatrix::load_matrices(context, operands, load)?,
        Intrinsic::Mma(shape) => mma::multiply(operands, shape),
        Intrinsic::Instrument(point) => instrument::reach_point(context, operands, point)?,
        Intrinsic::Wave(_) => unreachable!("only code for AMD's GPUs has waves"),
    }
    Ok(())
}

/// The value of [`abi::Context::execute`].
pub fn runtime_entry() -> u64 {
    callback_address::<RuntimeEntry>()
}

struct RuntimeEntry;

impl Callback for RuntimeEntry {
    #[inline(always)]
    unsafe fn call(context: *mut c_void, site: u32, mask: u32, offsets: *const u32) -> Result<(), RaisedTrap> {
        // SAFETY: compiled code passes back what `call_compiled` gave it, and is suspended until this returns.
        let context = unsafe { &mut *context.cast::<ExecutionContext>() };
        // SAFETY: the arguments are compiled code's, which keeps to the ABI.
        let result = catch_unwind(AssertUnwindSafe(|| unsafe { execute_site(context, site, mask, offsets) }));
        let fault = match result {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(fault)) => fault,
            Err(_) => context.fault(FaultKind::LaunchFailed, None, "met a bug in Understudy"),
        };
        Err(context.raise_trap(fault))
    }
}

/// The operands of any load, store or atomic: an address and eight values. A list of this length is quick to make.
const FEW_OPERANDS: usize = 9;

/// # Safety
/// The arguments, and the scratch memory, must be as [`abi::Context::execute`] describes.
#[inline(always)]
unsafe fn execute_site(context: &mut ExecutionContext, number: u32, mask: u32, offsets: *const u32) -> ExecResult {
    let Some(bound) = context.kernel().sites.get(number as usize) else {
        if number == abi::GROUP_CHECK_SITE {
            let root = context.scratch().cast::<u64>();
            // SAFETY: at this site, `offsets` is a group's layout, and the scratch memory starts with its root.
            unsafe { *root = group_check::check(context, &*offsets.cast(), *root, mask)? };
            return Ok(());
        }
        let trap = Trap::ALL.iter().find(|&&trap| abi::trap_site(trap) == number).expect("the site exists");
        return Err(context.trap_fault(*trap, mask));
    };
    let site = &bound.site;
    let scratch = context.scratch();
    let operand = |index: usize| LaneVector(scratch.wrapping_add(index * abi::LANE_VECTOR_BYTES as usize));
    let count = site.operand_count();
    // SAFETY: compiled code has put the site's arguments in these vectors, which do not overlap.
    unsafe {
        if count <= FEW_OPERANDS {
            context.execute(bound, mask, &std::array::from_fn::<_, FEW_OPERANDS, _>(operand)[..count])?;
        } else {
            context.execute(bound, mask, &(0..count).map(operand).collect::<SmallVec<[LaneVector; 64]>>())?;
        }
    }
    if offsets.is_null() {
        return Ok(());
    }
    // SAFETY: the results have one type. There is an offset for each lane, at which they all fit the bounce buffer.
    unsafe {
        let bounce_buffer = scratch.add(abi::BOUNCE_BUFFER as usize);
        with_lane!(site.results[0], T => for index in 0..site.results.len() {
            let values = operand(site.args.len() + index).lanes::<T>();
            for lane in lanes_of(mask) {
                bounce_buffer.add(*offsets.add(lane) as usize).cast::<T>().add(index).write(values[lane]);
            }
        });
    }
    Ok(())
}
