//! One of HIP's non-blocking streams, with what its pending work needs kept alive. A stream is never destroyed.
//!
//! No lock is held across a call of HIP that may block, so one thread's wait never holds up another's query.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use hip_runtime_sys::*;
use parking_lot::{Mutex, MutexGuard};
use understudy_backend::{Address, DeviceId, HostFunction, Memory, Placement, Result, Timing};

use crate::mailbox::Mailbox;
use crate::raw_event::RawEvent;
use crate::runtime::{call, call_out};
use crate::shared::SharedState;

/// See [`GridWorkspace`](understudy_ir::Intrinsic::GridWorkspace).
const WORKSPACE_BYTES: usize = 8;

pub struct Stream {
    pub shared: &'static SharedState,
    pub device: DeviceId,
    pub priority: i32,
    handle: Opaque,
    mailbox: OnceLock<Result<&'static Mailbox>>,
    /// The address of the grid workspace, which the stream's launches use one after another.
    workspace: Mutex<Option<Address>>,
    pending: Mutex<PendingWork>,
}

#[derive(Default)]
struct PendingWork {
    /// How many submissions have ever begun.
    submissions: u64,
    /// How many of those are still calling HIP.
    submissions_in_progress: u32,
    /// Whether it has work that nobody has seen finish.
    is_busy: bool,
    /// Each must live until its event has happened.
    kept_alive: VecDeque<(RawEvent, Box<dyn Send>)>,
}

/// The grid workspace, from when it is cleared until the launch that uses it has been submitted.
pub struct WorkspaceGuard<'a> {
    pub address: Address,
    _lock: MutexGuard<'a, Option<Address>>,
}

/// What HIP passes back to [`run_host_function`].
struct HostCall {
    stream: Arc<Stream>,
    function: HostFunction,
}

/// # Safety
/// `data` points to a [`HostCall`] that lives until this returns.
unsafe extern "C" fn run_host_function(data: *mut c_void) {
    // SAFETY: `launch_host_function` passes a `HostCall`, and the stream keeps that alive until a later event.
    let HostCall { stream, function } = unsafe { &*data.cast() };
    stream.collect_reports();
    if stream.shared.reports.check().is_ok() {
        function();
    }
}

/// Giving it work.
impl Stream {
    pub fn new(shared: &'static SharedState, device: DeviceId, priority: i32) -> Result<Self> {
        shared.runtime.select(device)?;
        // SAFETY: it writes one handle.
        let handle = unsafe { call_out!(shared.runtime, hipStreamCreateWithPriority(hipStreamNonBlocking, priority)) }?;
        Ok(Self {
            shared,
            device,
            priority,
            handle,
            mailbox: OnceLock::new(),
            workspace: Mutex::default(),
            pending: Mutex::default(),
        })
    }

    #[inline]
    pub fn handle(&self) -> Opaque {
        self.handle
    }

    /// Marks the stream busy, and has `call_hip` give it work.
    #[inline]
    pub fn submit<T>(&self, call_hip: impl FnOnce() -> Result<T>) -> Result<T> {
        self.shared.reports.check()?;
        let mut pending = self.pending.lock();
        pending.submissions += 1;
        pending.submissions_in_progress += 1;
        if !pending.is_busy {
            pending.is_busy = true;
            self.shared.memory.stream_became_busy();
        }
        drop(pending);
        let result = call_hip();
        self.pending.lock().submissions_in_progress -= 1;
        result
    }

    pub fn record_event(&self, timing: Timing) -> Result<RawEvent> {
        self.shared.runtime.select(self.device)?;
        // SAFETY: the stream is never destroyed, and its device was just made current.
        unsafe { RawEvent::record(self.shared.runtime, self.handle, timing) }
    }

    pub fn wait_for_event(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: the stream is never destroyed, and the event is live while it is borrowed.
        unsafe { call!(self.shared.runtime, hipStreamWaitEvent(self.handle, event.handle(), 0)) }
    }

    /// Keeps `resource` until all work that has been submitted so far has finished.
    pub fn keep_alive(&self, resource: Box<dyn Send>) -> Result<()> {
        let event = match self.record_event(Timing::Untimed) {
            Ok(event) => event,
            Err(error) => {
                // Nothing will tell when that work has finished.
                std::mem::forget(resource);
                return Err(error);
            }
        };
        let mut pending = self.pending.lock();
        let finished = pending.kept_alive.iter().take_while(|(event, _)| event.has_happened() == Ok(true)).count();
        let released: Vec<_> = pending.kept_alive.drain(..finished).collect();
        pending.kept_alive.push_back((event, resource));
        // Dropping a resource may call back into this stream.
        drop(pending);
        drop(released);
        Ok(())
    }

    /// HIP runs the function on a thread from which HIP may not be called. So it is dropped later, on another.
    pub fn launch_host_function(self: &Arc<Self>, function: HostFunction) -> Result<()> {
        let call = Box::into_raw(Box::new(HostCall { stream: self.clone(), function }));
        // SAFETY: the stream is never destroyed, and `call` is kept alive below if HIP has taken it.
        let result =
            unsafe { call!(self.shared.runtime, hipLaunchHostFunc(self.handle, run_host_function, call.cast())) };
        // SAFETY: it came from `Box::into_raw` above, and is boxed again only to be dropped in due course.
        let call = unsafe { Box::from_raw(call) };
        result?;
        self.keep_alive(call)
    }

    pub fn mailbox_address(&self) -> Result<Address> {
        let mailbox = self.mailbox.get_or_init(|| self.shared.reports.new_mailbox(&self.shared.memory)).clone()?;
        Ok(mailbox.address())
    }

    /// Submits a memset of the grid workspace.
    pub fn zeroed_workspace(&self) -> Result<WorkspaceGuard<'_>> {
        let mut lock = self.workspace.lock();
        let address = match *lock {
            Some(address) => address,
            None => *lock.insert(self.shared.memory.allocate(Placement::Device(self.device), WORKSPACE_BYTES as u64)?),
        };
        let words = WORKSPACE_BYTES / size_of::<u32>();
        // SAFETY: the workspace has that size and is never freed. Only this stream's launches use it.
        unsafe { call!(self.shared.runtime, hipMemsetD32Async(address, 0, words, self.handle)) }?;
        Ok(WorkspaceGuard { address, _lock: lock })
    }
}

/// Finding that work has finished.
impl Stream {
    /// Prints what kernels have left so far, and records a fault.
    #[inline]
    pub fn collect_reports(&self) {
        if let Some(Ok(mailbox)) = self.mailbox.get() {
            mailbox.collect();
        }
        self.shared.reports.look_for_fault();
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.retire_if(|| self.query_hip())
    }

    /// Whether HIP says that the stream is idle. That counts work which did not go through [`Stream::submit`].
    pub fn query_hip(&self) -> Result<bool> {
        let runtime = self.shared.runtime;
        // SAFETY: the stream is never destroyed.
        runtime.is_ready("hipStreamQuery", unsafe { (runtime.hip.hipStreamQuery)(self.handle) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        let wait = || unsafe { call!(self.shared.runtime, hipStreamSynchronize(self.handle)) };
        self.retire_if(|| wait().map(|()| true))?;
        Ok(())
    }

    /// Gives whether the work submitted so far has finished, asking `has_finished` unless that is known. If it has,
    /// what it kept alive is released.
    #[inline]
    fn retire_if(&self, has_finished: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let pending = self.pending.lock();
        let was_busy = pending.is_busy;
        // HIP's answer covers only the submissions that are complete before it is asked.
        let covered_submissions = (pending.submissions_in_progress == 0).then_some(pending.submissions);
        drop(pending);

        let is_idle = !was_busy || has_finished()?;
        if was_busy && is_idle {
            self.collect_reports();
            self.become_idle(covered_submissions);
        }
        self.shared.reports.check()?;
        Ok(is_idle)
    }

    /// Does nothing if there were other submissions than the `finished` ones.
    #[inline]
    fn become_idle(&self, finished: Option<u64>) {
        let mut pending = self.pending.lock();
        if finished != Some(pending.submissions) || !pending.is_busy {
            return;
        }
        pending.is_busy = false;
        if let Some(Ok(mailbox)) = self.mailbox.get() {
            mailbox.clear();
        }
        self.shared.memory.stream_became_idle();
        let released = std::mem::take(&mut pending.kept_alive);
        // Dropping a resource may call back into this stream.
        drop(pending);
        drop(released);
    }
}
