//! An owned handle of one of HIP's events.

use hip_runtime_sys::*;
use understudy_backend::{Result, Timing};

use crate::runtime::{Runtime, call, call_out, warn_on_error};

/// An event that has been recorded, once.
pub struct RawEvent {
    runtime: &'static Runtime,
    handle: Opaque,
}

impl RawEvent {
    /// # Safety
    /// `stream` is a live stream of the calling thread's current device.
    pub unsafe fn record(runtime: &'static Runtime, stream: Opaque, timing: Timing) -> Result<Self> {
        let flags = if timing == Timing::Timed { hipEventDefault } else { hipEventDisableTiming };
        // SAFETY: it writes one handle.
        let event = Self { runtime, handle: unsafe { call_out!(runtime, hipEventCreateWithFlags(flags)) }? };
        // SAFETY: the event was just made, and this function requires a live stream.
        unsafe { call!(runtime, hipEventRecord(event.handle, stream)) }?;
        Ok(event)
    }

    /// It is live for as long as `self` is.
    pub fn handle(&self) -> Opaque {
        self.handle
    }

    pub fn has_happened(&self) -> Result<bool> {
        // SAFETY: the handle is destroyed only when `self` is dropped.
        self.runtime.is_ready("hipEventQuery", unsafe { (self.runtime.hip.hipEventQuery)(self.handle) })
    }

    pub fn milliseconds_since(&self, earlier: &RawEvent) -> Result<f32> {
        // SAFETY: both handles are live while they are borrowed, and it writes one number.
        unsafe { call_out!(self.runtime, hipEventElapsedTime(earlier.handle, self.handle)) }
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner. HIP keeps what pending waits need.
        warn_on_error(unsafe { call!(self.runtime, hipEventDestroy(self.handle)) });
    }
}
