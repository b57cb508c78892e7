//! Follows which contexts exist. One that dies takes its memory and events with it, and NVIDIA's driver crashes when it
//! is handed a dead event, so every layer that keeps such things has to hear of it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;

use crate::DRIVER;
use crate::api::{Api, ask, call, replace};
use crate::memory::{cache, ledger};
use crate::per_process::{PerProcess, lock};
use crate::watch::{kernels, spans};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Primary,
    Created,
    /// A part of the primary context.
    Green(CUgreenCtx),
}

#[derive(Clone, Copy)]
struct Known {
    /// A handle may be used again, but this is not.
    serial: u64,
    context: CUcontext,
    device: CUdevice,
    kind: Kind,
    attachments: u32,
}

static KNOWN: PerProcess<Mutex<Vec<Known>>> = PerProcess::new(Mutex::default);

pub fn install(api: &mut Api) {
    replace!(api: cuCtxCreate cuCtxCreate_v2 cuCtxCreate_v3 cuCtxCreate_v4 cuCtxDestroy cuCtxDestroy_v2);
    replace!(api: cuCtxAttach cuCtxDetach cuGreenCtxCreate cuGreenCtxDestroy cuDevicePrimaryCtxRetain);
    replace!(api: cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2);
    replace!(api: cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2);
}

pub fn current() -> Option<CUcontext> {
    ask!(cuCtxGetCurrent(_)).filter(|context| *context != CUcontext::NULL)
}

/// The context that `stream` belongs to, unless the stream is capturing or unusable.
pub fn of_working_stream(stream: CUstream) -> Option<CUcontext> {
    let status: CUstreamCaptureStatus = ask!(cuStreamIsCapturing(stream, _))?;
    (status == CU_STREAM_CAPTURE_STATUS_NONE).then(|| ask!(cuStreamGetCtx(stream, _)))?
}

/// A handle that means the same in every form of every entry point.
pub fn explicit(stream: CUstream, default: DefaultStream) -> CUstream {
    match (stream, default) {
        (CUstream::NULL, DefaultStream::Legacy) => CU_STREAM_LEGACY,
        (CUstream::NULL, DefaultStream::PerThread) => CU_STREAM_PER_THREAD,
        _ => stream,
    }
}

pub fn device_of(context: CUcontext) -> Option<CUdevice> {
    within(context, || ask!(cuCtxGetDevice(_)))?
}

/// Whether the process has no context but this one.
pub fn is_alone(context: CUcontext) -> bool {
    matches!(lock(&KNOWN)[..], [only] if only.context == context)
}

/// The context whose death frees the memory that is allocated in `context`.
pub fn owner(context: CUcontext) -> CUcontext {
    let all = lock(&KNOWN);
    let green = all.iter().find(|known| known.context == context && matches!(known.kind, Kind::Green(_)));
    let primary = green.and_then(|green| all.iter().find(|known| known.is_primary_of(green.device)));
    primary.map_or(context, |primary| primary.context)
}

/// Runs `body` with `context` current.
pub fn within<T>(context: CUcontext, body: impl FnOnce() -> T) -> Option<T> {
    if current() == Some(context) {
        return Some(body());
    }
    let value = (call!(DRIVER.cuCtxPushCurrent_v2(context)) == CUDA_SUCCESS).then(body)?;
    let _: Option<CUcontext> = ask!(cuCtxPopCurrent_v2(_));
    Some(value)
}

/// Runs `body`, whose calls would otherwise ruin any capture that is going on.
pub fn beside_captures<T>(body: impl FnOnce() -> T) -> T {
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    let is_exchanged = call!(DRIVER.cuThreadExchangeStreamCaptureMode(&mut mode)) == CUDA_SUCCESS;
    let value = body();
    if is_exchanged {
        call!(DRIVER.cuThreadExchangeStreamCaptureMode(&mut mode));
    }
    value
}

impl Known {
    fn is_primary_of(&self, device: CUdevice) -> bool {
        self.kind == Kind::Primary && self.device == device
    }

    fn is_part_of_primary(&self, device: CUdevice) -> bool {
        self.kind != Kind::Created && self.device == device
    }

    fn bury(&self) {
        let was_known = lock(&KNOWN).extract_if(.., |known| known.serial == self.serial).count() > 0;
        if was_known {
            spans::forget_context(self.context);
            kernels::forget();
            cache::forget_context(self.context);
            ledger::forget_context(self.context);
            crate::leaks::forget_context(self.context);
        }
    }
}

fn matching(is_wanted: impl Fn(&Known) -> bool) -> Vec<Known> {
    lock(&KNOWN).iter().copied().filter(is_wanted).collect()
}

fn add(context: CUcontext, device: CUdevice, kind: Kind) {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    // The thread that destroyed the handle's last owner may not have said so yet.
    matching(|known| known.context == context && known.kind != Kind::Primary).iter().for_each(Known::bury);
    let mut all = lock(&KNOWN);
    if all.iter().all(|known| known.context != context) {
        all.push(Known { serial: SERIAL.fetch_add(1, Ordering::Relaxed), context, device, kind, attachments: 0 });
    }
}

/// Makes a call that may kill the contexts that are `at_risk`, and then asks `has_died` about each.
fn ending(
    at_risk: impl Fn(&Known) -> bool,
    call: impl FnOnce() -> CUresult,
    has_died: impl Fn(&Known) -> bool,
) -> CUresult {
    let at_risk = matching(at_risk);
    at_risk.iter().for_each(|known| spans::pause(known.context));
    let result = call();
    for known in at_risk {
        if result == CUDA_SUCCESS && has_died(&known) { known.bury() } else { spans::resume(known.context) }
    }
    result
}

fn primary_is_gone(known: &Known) -> bool {
    let (mut flags, mut is_active) = (0, 0);
    call!(DRIVER.cuDevicePrimaryCtxGetState(known.device, &mut flags, &mut is_active));
    is_active == 0
}

macro_rules! creators {
    ($($kind:ident $symbol:ident($($parameter:ident: $ty:ty),*);)*) => {
        $(unsafe extern "system" fn $symbol(out: *mut CUcontext, $($parameter: $ty,)* device: CUdevice) -> CUresult {
            let result = call!(DRIVER.$symbol(out, $($parameter,)* device));
            if result == CUDA_SUCCESS && !out.is_null() {
                // SAFETY: the driver has just written it.
                add(unsafe { *out }, device, Kind::$kind);
            }
            result
        })*
    };
}

creators! {
    Created cuCtxCreate(flags: u32);
    Created cuCtxCreate_v2(flags: u32);
    Created cuCtxCreate_v3(affinities: *mut CUexecAffinityParam, count: i32, flags: u32);
    Created cuCtxCreate_v4(parameters: *mut CUctxCreateParams, flags: u32);
    Primary cuDevicePrimaryCtxRetain();
}

macro_rules! destroyers {
    ($($symbol:ident)*) => {
        $(unsafe extern "system" fn $symbol(context: CUcontext) -> CUresult {
            ending(|known| known.context == context, || call!(DRIVER.$symbol(context)), |_| true)
        })*
    };
}

destroyers!(cuCtxDestroy cuCtxDestroy_v2);

macro_rules! primary_enders {
    ($($symbol:ident => $has_died:expr;)*) => {
        $(unsafe extern "system" fn $symbol(device: CUdevice) -> CUresult {
            ending(|known| known.is_part_of_primary(device), || call!(DRIVER.$symbol(device)), $has_died)
        })*
    };
}

primary_enders! {
    cuDevicePrimaryCtxRelease => primary_is_gone;
    cuDevicePrimaryCtxRelease_v2 => primary_is_gone;
    cuDevicePrimaryCtxReset => |_| true;
    cuDevicePrimaryCtxReset_v2 => |_| true;
}

fn count_attachment(result: CUresult, context: Option<CUcontext>, change: i32) -> CUresult {
    for known in lock(&KNOWN).iter_mut().filter(|known| result == CUDA_SUCCESS && Some(known.context) == context) {
        known.attachments = known.attachments.saturating_add_signed(change);
    }
    result
}

unsafe extern "system" fn cuCtxAttach(out: *mut CUcontext, flags: u32) -> CUresult {
    count_attachment(call!(DRIVER.cuCtxAttach(out, flags)), current(), 1)
}

unsafe extern "system" fn cuCtxDetach(context: CUcontext) -> CUresult {
    let is_last = |known: &Known| known.context == context && known.kind == Kind::Created && known.attachments == 0;
    count_attachment(ending(is_last, || call!(DRIVER.cuCtxDetach(context)), |_| true), Some(context), -1)
}

unsafe extern "system" fn cuGreenCtxCreate(
    out: *mut CUgreenCtx,
    resources: CUdevResourceDesc,
    device: CUdevice,
    flags: u32,
) -> CUresult {
    let result = call!(DRIVER.cuGreenCtxCreate(out, resources, device, flags));
    // SAFETY: the driver has just written it.
    let green = (result == CUDA_SUCCESS).then(|| unsafe { *out });
    if let Some(green) = green
        && let Some(context) = ask!(cuCtxFromGreenCtx(_, green))
    {
        add(context, device, Kind::Green(green));
    }
    result
}

/// A green context keeps the primary one alive, and may be the last to do so.
unsafe extern "system" fn cuGreenCtxDestroy(green: CUgreenCtx) -> CUresult {
    let is_it = |known: &Known| known.kind == Kind::Green(green);
    let device = matching(is_it).first().map(|known| known.device);
    ending(
        |known| is_it(known) || device.is_some_and(|device| known.is_primary_of(device)),
        || call!(DRIVER.cuGreenCtxDestroy(green)),
        |known| is_it(known) || primary_is_gone(known),
    )
}
