//! The driver's queues. Each takes one of HIP's streams when it is first given work.

use std::sync::{Arc, OnceLock};

use understudy_backend::{Command, DeviceId, Event, Queue, Result, Timing};

use crate::event::HipEvent;
use crate::internal_kernels::InternalKernels;
use crate::kernel::HipKernel;
use crate::memcpy::memcpy;
use crate::memset::memset;
use crate::stream::Stream;
use crate::stream_pool::StreamPool;

pub struct HipQueue {
    pool: &'static StreamPool,
    internal_kernels: &'static InternalKernels,
    device: DeviceId,
    priority: i32,
    stream: OnceLock<Result<Arc<Stream>>>,
}

impl HipQueue {
    pub fn new(
        pool: &'static StreamPool,
        internal_kernels: &'static InternalKernels,
        device: DeviceId,
        priority: i32,
    ) -> Self {
        Self { pool, internal_kernels, device, priority, stream: OnceLock::new() }
    }

    #[inline]
    fn stream(&self) -> Result<&Arc<Stream>> {
        self.stream.get_or_init(|| self.pool.acquire(self.device, self.priority)).as_ref().map_err(Clone::clone)
    }

    fn stream_if_acquired(&self) -> Option<&Arc<Stream>> {
        self.stream.get()?.as_ref().ok()
    }
}

impl Drop for HipQueue {
    fn drop(&mut self) {
        if let Some(stream) = self.stream_if_acquired() {
            self.pool.release(stream.clone());
        }
    }
}

impl Queue for HipQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let stream = self.stream()?;
        let kernels = self.internal_kernels;
        // SAFETY: each needs only that the memory which the command names stays valid, as `Queue::submit` requires.
        stream.submit(|| unsafe {
            match command {
                Command::Memcpy(command) => memcpy(stream, command),
                Command::Memset(command) => memset(stream, kernels, command),
                Command::Launch(launch) => HipKernel::of(&*launch.kernel).launch(stream, &launch),
                Command::Wait(event) => stream.wait_for_event(&HipEvent::of(&*event).raw),
                Command::Host(function) => stream.launch_host_function(function),
                Command::WaitValue { address, value, comparison } => {
                    kernels.wait_for_value(stream, address, value, comparison)
                }
                Command::WriteValue { address, value } => kernels.write_value(stream, address, value),
            }
        })
    }

    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>> {
        let stream = self.stream()?;
        let raw = stream.submit(|| stream.record_event(timing))?;
        Ok(Arc::new(HipEvent { raw, stream: stream.clone() }))
    }

    fn is_idle(&self) -> Result<bool> {
        match self.stream_if_acquired() {
            Some(stream) => stream.is_idle(),
            None => self.pool.shared.reports.check().map(|()| true),
        }
    }

    fn synchronize(&self) -> Result<()> {
        match self.stream_if_acquired() {
            Some(stream) => stream.synchronize(),
            None => self.pool.shared.reports.check(),
        }
    }
}
