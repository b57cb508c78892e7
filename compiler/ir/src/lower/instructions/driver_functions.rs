//! The functions that a program declares and the driver defines. Each is expanded at its call.
//!
//! Those whose names start with `cuda` or `__cuda` come from NVIDIA's device runtime, which is left out of the link.

use smallvec::smallvec;

use crate::Type::{self, B32, B64};
use crate::lower::context::LoweringContext;
use crate::lower::error::{Result, invalid, unexpected, unsupported};
use crate::{Access, Atomic, Axis, Barrier, Compare, Intrinsic, Op, Order, Scope, Space, Special, Value, Values};

const CUDA_SUCCESS: u32 = 0;
const CUDA_ERROR_MEMORY_ALLOCATION: u32 = 2;

struct DriverFunction {
    names: &'static [&'static str],
    params: &'static [Type],
    returns: &'static [Type],
    body: DriverFunctionBody,
}

enum DriverFunctionBody {
    /// One operation, with the function's arguments and results.
    Single(Op),
    /// Emits the body for these arguments, and gives the one result.
    Sequence(fn(&mut LoweringContext, &[Value]) -> Result<Value>),
}

const FUNCTIONS: &[DriverFunction] = {
    use DriverFunctionBody::{Sequence, Single};
    const fn function(
        names: &'static [&'static str],
        params: &'static [Type],
        returns: &'static [Type],
        body: DriverFunctionBody,
    ) -> DriverFunction {
        DriverFunction { names, params, returns, body }
    }
    &[
        function(&["vprintf"], &[B64, B64], &[B32], Single(Op::Intrinsic(Intrinsic::Printf))),
        function(&["__assertfail"], &[B64, B64, B32, B64, B64], &[], Single(Op::Intrinsic(Intrinsic::AssertFail))),
        function(&["malloc"], &[B64], &[B64], Single(Op::Intrinsic(Intrinsic::Malloc))),
        function(&["free"], &[B64], &[], Single(Op::Intrinsic(Intrinsic::Free))),
        function(&["cudaMalloc", "__cudaCDP2Malloc"], &[B64, B64], &[B32], Sequence(cuda_malloc)),
        function(&["cudaFree", "__cudaCDP2Free"], &[B64], &[B32], Sequence(cuda_free)),
        function(&["cudaCGGetIntrinsicHandle"], &[B32], &[B64], Sequence(grid_handle)),
        function(&["cudaCGSynchronize", "cudaCGSynchronizeGrid"], &[B64, B32], &[B32], Sequence(synchronize_grid)),
        // The handle of a graph's condition is the address of its value.
        function(&["cudaGraphSetConditional"], &[B64, B32], &[], Single(Op::Store(global(Order::Relaxed)))),
    ]
};

fn find(name: &str) -> Option<&'static DriverFunction> {
    FUNCTIONS.iter().find(|function| function.names.contains(&name))
}

pub(in crate::lower) fn provides(name: &str) -> bool {
    find(name).is_some()
}

/// Every name, for the documentation.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().flat_map(|function| function.names).copied()
}

/// Calls a function that no module defines. `returns` are the result types of the program's declaration.
pub(super) fn call(cx: &mut LoweringContext, name: &str, arguments: &[Value], returns: &[Type]) -> Result<Values> {
    let Some(function) = find(name) else {
        return Err(if name.starts_with("cuda") || name.starts_with("__cuda") {
            unsupported(format!("dynamic parallelism (a call to `{name}` from device code)"))
        } else {
            invalid(format!("the function `{name}` is defined nowhere"))
        });
    };
    // NVIDIA's assembler takes any declaration. Compilers leave out results that they ignore, and differ on widths.
    if arguments.len() != function.params.len() || returns.len() > function.returns.len() {
        return Err(unexpected(format!("`{name}` is declared with the wrong parameters or results")));
    }
    let arguments = resize_all(cx, arguments, function.params);
    let returned = match function.body {
        DriverFunctionBody::Single(op) => cx.emit(op, &arguments, function.returns),
        DriverFunctionBody::Sequence(emit) => smallvec![emit(cx, &arguments)?],
    };
    Ok(resize_all(cx, &returned, returns))
}

/// As many of the values as there are types, each at its type's width.
fn resize_all(cx: &mut LoweringContext, values: &[Value], types: &[Type]) -> Values {
    values.iter().zip(types).map(|(&value, &ty)| cx.resize(value, ty)).collect()
}

const fn global(order: Order) -> Access {
    Access { space: Space::Global, order }
}

/// `cudaMalloc(void **pointer, size_t size)`
fn cuda_malloc(cx: &mut LoweringContext, arguments: &[Value]) -> Result<Value> {
    let address = cx.value(Op::Intrinsic(Intrinsic::Malloc), &[arguments[1]], B64);
    cx.store(Access::weak(Space::Generic), arguments[0], &[address]);
    let failed = cx.compare_imm(Compare::Eq, address, 0);
    let error = cx.b32(CUDA_ERROR_MEMORY_ALLOCATION);
    let success = cx.b32(CUDA_SUCCESS);
    Ok(cx.select(failed, error, success))
}

fn cuda_free(cx: &mut LoweringContext, arguments: &[Value]) -> Result<Value> {
    cx.emit(Op::Intrinsic(Intrinsic::Free), arguments, &[]);
    Ok(cx.b32(CUDA_SUCCESS))
}

/// A launch has one grid, whichever scope is asked for.
fn grid_handle(cx: &mut LoweringContext, _: &[Value]) -> Result<Value> {
    Ok(cx.value(Op::Intrinsic(Intrinsic::GridWorkspace), &[], B64))
}

/// The grid barrier of Numba and of older toolkits. (That of newer headers uses the workspace's other word.)
///
/// It is a sense-reversing barrier on one counter, which counts from 0 to `2 * blocks - 1` and wraps. The first thread
/// of each block increments it, and then spins while it stays in the half in which that thread found it.
fn synchronize_grid(cx: &mut LoweringContext, arguments: &[Value]) -> Result<Value> {
    let counter = arguments[0];
    let zero = cx.b32(0);
    let one = cx.b32(1);
    let mut any_thread_index = zero;
    let mut blocks = one;
    for &axis in Axis::ALL {
        let index = cx.special(Special::ThreadIndex(axis));
        let size = cx.special(Special::GridSize(axis));
        any_thread_index = cx.or(any_thread_index, index);
        blocks = cx.mul(blocks, size);
    }
    let is_first_thread = cx.compare(Compare::Eq, any_thread_index, zero);
    cx.emit(Op::Barrier(Barrier::Sync), &[zero, zero], &[]);
    cx.emit_if(is_first_thread, |cx| {
        cx.emit(Op::Fence(Scope::System), &[], &[]);
        let period = cx.mul_imm(blocks, 2);
        let last = cx.sub(period, one);
        let found = cx.value(Op::Atomic(Atomic::Increment, global(Order::AcquireRelease)), &[counter, last], B32);
        let was_in_upper_half = cx.compare(Compare::GeU, found, blocks);
        cx.emit_do_while(|cx| {
            let now = cx.load(global(Order::Acquire), counter, B32);
            let is_in_lower_half = cx.compare(Compare::LtU, now, blocks);
            Ok(cx.xor(was_in_upper_half, is_in_lower_half))
        })
    })?;
    cx.emit(Op::Barrier(Barrier::Sync), &[zero, zero], &[]);
    Ok(cx.b32(CUDA_SUCCESS))
}
