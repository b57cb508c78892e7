//! One piece of work on the device's timeline: what `timing` measures, and the trace and the summary report.

use cuda_types::*;

use crate::work::DeviceWork;

/// Identifies a stream. The handle alone does not: that of a default stream means another in each context or thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StreamKey {
    pub context: CUcontext,
    pub handle: CUstream,
    /// Only for the per-thread default stream.
    pub thread: Option<u32>,
}

pub struct Span {
    /// Links the span to its call in the trace.
    pub id: u64,
    pub stream: StreamKey,
    pub device: CUdevice,
    pub work: DeviceWork,
    /// On the clock of `sys::now`.
    pub start: u64,
    /// Missing if the work failed, or was still going on when its context or the process ended.
    pub duration: Option<u64>,
}
