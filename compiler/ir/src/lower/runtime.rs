//! The functions that a program declares and the driver defines.
//!
//! Those whose names start with `cuda` or `__cuda` come from NVIDIA's device runtime, which is left out of the link.

use super::{Context, Result, invalid, unsupported};
use crate::Type::{self, B32, B64};
use crate::{Access, Atomic, Axis, Barrier, Compare, Intrinsic, Op, Order, Scope, Space, Special, Value, Values};

const CUDA_SUCCESS: u32 = 0;
const CUDA_ERROR_MEMORY_ALLOCATION: u32 = 2;

enum Body {
    Op(Op),
    /// Gives the one result.
    Built(fn(&mut Context, &[Value]) -> Result<Value>),
}

/// A function's names, parameters, results and meaning.
type Provided = (&'static [&'static str], &'static [Type], &'static [Type], Body);

const PROVIDED: &[Provided] = &[
    (&["vprintf"], &[B64, B64], &[B32], Body::Op(Op::Intrinsic(Intrinsic::Printf))),
    (&["__assertfail"], &[B64, B64, B32, B64, B64], &[], Body::Op(Op::Intrinsic(Intrinsic::AssertFail))),
    (&["malloc"], &[B64], &[B64], Body::Op(Op::Intrinsic(Intrinsic::Malloc))),
    (&["free"], &[B64], &[], Body::Op(Op::Intrinsic(Intrinsic::Free))),
    (&["cudaMalloc", "__cudaCDP2Malloc"], &[B64, B64], &[B32], Body::Built(allocate)),
    (&["cudaFree", "__cudaCDP2Free"], &[B64], &[B32], Body::Built(free)),
    (&["cudaCGGetIntrinsicHandle"], &[B32], &[B64], Body::Built(grid_handle)),
    (&["cudaCGSynchronize", "cudaCGSynchronizeGrid"], &[B64, B32], &[B32], Body::Built(synchronize_grid)),
    // The handle of a graph's condition is the address of its value.
    (&["cudaGraphSetConditional"], &[B64, B32], &[], Body::Op(Op::Store(global(Order::Relaxed)))),
];

fn find(name: &str) -> Option<&'static Provided> {
    PROVIDED.iter().find(|function| function.0.contains(&name))
}

pub(super) fn provides(name: &str) -> bool {
    find(name).is_some()
}

/// Every name, for the documentation.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    PROVIDED.iter().flat_map(|function| function.0).copied()
}

pub(super) fn call(cx: &mut Context, name: &str, arguments: &[Value], returns: &[Type]) -> Result<Values> {
    let Some((_, params, results, body)) = find(name) else {
        return Err(if name.starts_with("cuda") || name.starts_with("__cuda") {
            unsupported(format!("dynamic parallelism (a call to `{name}` from device code)"))
        } else {
            invalid(format!("the function `{name}` is defined nowhere"))
        });
    };
    // NVIDIA's assembler takes any declaration. Compilers leave out results that they ignore, and differ on widths.
    if arguments.len() != params.len() || returns.len() > results.len() {
        return Err(invalid(format!("`{name}` is declared with the wrong parameters or results")));
    }
    let arguments = resized(cx, arguments, params);
    let returned = match body {
        Body::Op(op) => cx.emit(*op, &arguments, results),
        Body::Built(build) => Values::from_slice(&[build(cx, &arguments)?]),
    };
    Ok(resized(cx, &returned, returns))
}

/// As many of the values as there are types, each at its type's width.
fn resized(cx: &mut Context, values: &[Value], types: &[Type]) -> Values {
    values.iter().zip(types).map(|(&value, &ty)| cx.resize(value, ty)).collect()
}

const fn global(order: Order) -> Access {
    Access { space: Space::Global, order }
}

fn allocate(cx: &mut Context, arguments: &[Value]) -> Result<Value> {
    let address = cx.value(Op::Intrinsic(Intrinsic::Malloc), &arguments[1..], B64);
    cx.store(Access::weak(Space::Generic), arguments[0], &[address]);
    let failed = cx.compare_imm(Compare::Eq, address, 0);
    let (error, success) = (cx.b32(CUDA_ERROR_MEMORY_ALLOCATION), cx.b32(CUDA_SUCCESS));
    Ok(cx.select(failed, error, success))
}

fn free(cx: &mut Context, arguments: &[Value]) -> Result<Value> {
    cx.emit(Op::Intrinsic(Intrinsic::Free), arguments, &[]);
    Ok(cx.b32(CUDA_SUCCESS))
}

/// A launch has one grid, whichever scope is asked for.
fn grid_handle(cx: &mut Context, _: &[Value]) -> Result<Value> {
    Ok(cx.value(Op::Intrinsic(Intrinsic::GridWorkspace), &[], B64))
}

/// Numba's grid barrier, and that of older toolkits. One thread of each block draws a ticket from a counter, and waits for
/// the last ticket of that round. The barrier in newer headers uses the workspace's other word.
fn synchronize_grid(cx: &mut Context, arguments: &[Value]) -> Result<Value> {
    let (counter, zero, one) = (arguments[0], cx.b32(0), cx.b32(1));
    let (mut thread, mut blocks) = (zero, one);
    for &axis in Axis::ALL {
        let (index, size) = (cx.special(Special::ThreadIndex(axis)), cx.special(Special::GridSize(axis)));
        (thread, blocks) = (cx.or(thread, index), cx.mul(blocks, size));
    }
    let is_first = cx.compare(Compare::Eq, thread, zero);
    cx.emit(Op::Barrier(Barrier::Sync), &[zero, zero], &[]);
    cx.only_if(is_first, |cx| {
        cx.emit(Op::Fence(Scope::System), &[], &[]);
        // The counter goes round after two rounds, so that it tells a round from the next and never overflows.
        let last = cx.mul_imm(blocks, 2);
        let last = cx.sub(last, one);
        let ticket = cx.value(Op::Atomic(Atomic::Increment, global(Order::AcquireRelease)), &[counter, last], B32);
        let round = cx.compare(Compare::GeU, ticket, blocks);
        cx.repeat_while(|cx| {
            let drawn = cx.load(global(Order::Acquire), counter, B32);
            let other_round = cx.compare(Compare::LtU, drawn, blocks);
            Ok(cx.xor(round, other_round))
        })
    })?;
    cx.emit(Op::Barrier(Barrier::Sync), &[zero, zero], &[]);
    Ok(cx.b32(CUDA_SUCCESS))
}
