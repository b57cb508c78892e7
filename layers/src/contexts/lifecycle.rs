//! The lowest layer, which intercepts the calls that create and destroy contexts.

use cuda_types::*;

use super::registry::{self, ContextInfo, ContextKind};
use crate::api::{Api, interceptors, replace};
use crate::driver::{self, DRIVER};
use crate::memory::{cache, ledger};
use crate::{kernels, leaks, pointers, timing};

pub fn install(api: &mut Api) {
    replace!(api: cuCtxCreate cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4 cuCtxDestroy cuCtxDestroy_v2);
    replace!(api: cuCtxAttach cuCtxDetach cuGreenCtxCreate cuGreenCtxDestroy cuDevicePrimaryCtxRetain);
    replace!(api: cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2);
    replace!(api: cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2);
}

fn on_created(handle: CUcontext, device: CUdevice, kind: ContextKind) {
    // The thread that destroyed the handle's last owner may not have said so yet.
    for stale in registry::matching(|context| context.handle == handle && context.kind != ContextKind::Primary) {
        on_destroyed(&stale);
    }
    registry::add(handle, device, kind);
}

fn on_destroyed(context: &ContextInfo) {
    if registry::remove(context) {
        timing::forget_context(context.handle);
        kernels::forget_all();
        cache::forget_context(context.handle);
        ledger::forget_context(context.handle);
        leaks::forget_context(context.handle);
    }
}

/// Makes a call that may destroy the contexts that are `at_risk`, and if it succeeds asks `is_gone` about each.
fn destroying(
    at_risk: impl Fn(&ContextInfo) -> bool,
    call: impl FnOnce() -> CUresult,
    is_gone: impl Fn(&ContextInfo) -> bool,
) -> CUresult {
    let at_risk = registry::matching(at_risk);
    for context in &at_risk {
        timing::pause(context.handle);
    }
    let result = call();
    for context in &at_risk {
        if result == CUDA_SUCCESS && is_gone(context) {
            on_destroyed(context);
        } else {
            timing::resume(context.handle);
        }
    }
    result
}

fn primary_is_gone(context: &ContextInfo) -> bool {
    !driver::is_primary_context_active(context.device)
}

fn destroy(handle: CUcontext, call: impl FnOnce() -> CUresult) -> CUresult {
    destroying(|context| context.handle == handle, call, |_| true)
}

fn release_primary(device: CUdevice, call: impl FnOnce() -> CUresult) -> CUresult {
    destroying(|context| context.is_part_of_primary(device), call, primary_is_gone)
}

fn reset_primary(device: CUdevice, call: impl FnOnce() -> CUresult) -> CUresult {
    destroying(|context| context.is_part_of_primary(device), call, |_| true)
}

/// The entry points whose first parameter receives a context, and whose last is its device.
macro_rules! creators {
    ($($kind:ident $symbol:ident($($parameter:ident: $ty:ty),*);)*) => {
        interceptors! { DRIVER;
            $(fn $symbol(out: *mut CUcontext, $($parameter: $ty,)* device: CUdevice) |forward| {
                let result = forward();
                if result == CUDA_SUCCESS
                    // SAFETY: the call has succeeded, so `out` is null or the driver has written through it.
                    && let Some(handle) = unsafe { pointers::read(out) }
                {
                    on_created(handle, device, ContextKind::$kind);
                }
                result
            })*
        }
    };
}

creators! {
    Created cuCtxCreate(flags: u32);
    Created cuCtxCreate_v2(flags: u32);
    Created cuCtxCreate_v3(affinities: *mut CUexecAffinityParam, count: i32, flags: u32);
    Created cuCtxCreate_v4(parameters: *mut CUctxCreateParams, flags: u32);
    Primary cuDevicePrimaryCtxRetain();
}

interceptors! { DRIVER;
    fn cuCtxDestroy(handle: CUcontext) |forward| { destroy(handle, forward) }
    fn cuCtxDestroy_v2(handle: CUcontext) |forward| { destroy(handle, forward) }
    fn cuDevicePrimaryCtxRelease(device: CUdevice) |forward| { release_primary(device, forward) }
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice) |forward| { release_primary(device, forward) }
    fn cuDevicePrimaryCtxReset(device: CUdevice) |forward| { reset_primary(device, forward) }
    fn cuDevicePrimaryCtxReset_v2(device: CUdevice) |forward| { reset_primary(device, forward) }

    fn cuCtxAttach(out: *mut CUcontext, flags: u32) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS
            && let Some(handle) = driver::current_context()
        {
            registry::count_attachment(handle, 1);
        }
        result
    }

    fn cuCtxDetach(handle: CUcontext) |forward| {
        let is_last_reference = |context: &ContextInfo| {
            context.handle == handle && context.kind == ContextKind::Created && context.attachments == 0
        };
        let result = destroying(is_last_reference, forward, |_| true);
        if result == CUDA_SUCCESS {
            registry::count_attachment(handle, -1);
        }
        result
    }

    fn cuGreenCtxCreate(out: *mut CUgreenCtx, resources: CUdevResourceDesc, device: CUdevice, flags: u32) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS
            // SAFETY: the call has succeeded, so the driver has written through `out`.
            && let Some(green) = unsafe { pointers::read(out) }
            // SAFETY: the driver has just given out `green`, and the output is a local.
            && let Some(handle) = driver::output_of(|handle| unsafe { (DRIVER.cuCtxFromGreenCtx)(handle, green) })
        {
            on_created(handle, device, ContextKind::Green(green));
        }
        result
    }

    // A green context keeps the primary one alive, and may be the last to do so.
    fn cuGreenCtxDestroy(green: CUgreenCtx) |forward| {
        let is_this = |context: &ContextInfo| context.kind == ContextKind::Green(green);
        let device = registry::matching(is_this).first().map(|context| context.device);
        destroying(
            |context| is_this(context) || device.is_some_and(|device| context.is_primary_of(device)),
            forward,
            |context| is_this(context) || primary_is_gone(context),
        )
    }
}
