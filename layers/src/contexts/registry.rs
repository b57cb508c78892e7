//! The list of live contexts.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;

use crate::driver;
use crate::per_process::{PerProcess, lock};

#[derive(Clone, Copy, PartialEq)]
pub enum ContextKind {
    Primary,
    /// By `cuCtxCreate`.
    Created,
    /// A part of the primary context.
    Green(CUgreenCtx),
}

#[derive(Clone, Copy)]
pub struct ContextInfo {
    /// The driver may give a handle out again, but this is never reused.
    serial: u64,
    pub handle: CUcontext,
    pub device: CUdevice,
    pub kind: ContextKind,
    /// The calls of `cuCtxAttach` that `cuCtxDetach` has not undone.
    pub attachments: u32,
}

impl ContextInfo {
    pub fn is_primary_of(&self, device: CUdevice) -> bool {
        self.kind == ContextKind::Primary && self.device == device
    }

    /// Whether it is the device's primary context or a green one.
    pub fn is_part_of_primary(&self, device: CUdevice) -> bool {
        self.kind != ContextKind::Created && self.device == device
    }
}

static CONTEXTS: PerProcess<Mutex<Vec<ContextInfo>>> = PerProcess::new(Mutex::default);

/// Does nothing if the handle is there already, as that of a primary context is when it is retained again.
pub fn add(handle: CUcontext, device: CUdevice, kind: ContextKind) {
    static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
    let mut all = lock(&CONTEXTS);
    if all.iter().all(|context| context.handle != handle) {
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        all.push(ContextInfo { serial, handle, device, kind, attachments: 0 });
    }
}

/// Says whether the context was still there.
pub fn remove(context: &ContextInfo) -> bool {
    lock(&CONTEXTS).extract_if(.., |other| other.serial == context.serial).count() > 0
}

pub fn count_attachment(handle: CUcontext, change: i32) {
    if let Some(context) = lock(&CONTEXTS).iter_mut().find(|context| context.handle == handle) {
        context.attachments = context.attachments.saturating_add_signed(change);
    }
}

pub fn matching(is_wanted: impl Fn(&ContextInfo) -> bool) -> Vec<ContextInfo> {
    lock(&CONTEXTS).iter().copied().filter(is_wanted).collect()
}

/// Whether the process has no context but this one.
pub fn is_only_context(handle: CUcontext) -> bool {
    matches!(lock(&CONTEXTS)[..], [only] if only.handle == handle)
}

/// The context whose destruction frees what is created now: the current one, or for a green context its primary.
pub fn current_owner() -> Option<CUcontext> {
    let current = driver::current_context()?;
    let all = lock(&CONTEXTS);
    let green = all.iter().find(|context| context.handle == current && matches!(context.kind, ContextKind::Green(_)));
    let primary = green.and_then(|green| all.iter().find(|context| context.is_primary_of(green.device)));
    Some(primary.map_or(current, |primary| primary.handle))
}
