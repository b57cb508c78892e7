//! A queue is one of HIP's non-blocking streams, made when it is first given work.
//!
//! No lock is held across a call of HIP that may block, so one thread's wait never holds up another's query.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use hip_runtime_sys::*;
use parking_lot::Mutex;
use understudy_backend::{Address, Command, DeviceId, Event, HostFunction, Queue, Result, Timing};

use crate::Machine;
use crate::event::{HipEvent, Mark};
use crate::kernel::HipKernel;
use crate::mailbox::Mailbox;
use crate::runtime::{ask, call};

pub struct HipQueue {
    machine: &'static Machine,
    device: DeviceId,
    priority: i32,
    line: OnceLock<Result<Arc<Line>>>,
}

/// A stream, and what its work needs.
pub struct Line {
    pub machine: &'static Machine,
    pub device: DeviceId,
    priority: i32,
    pub stream: Opaque,
    pub mailbox: OnceLock<Result<&'static Mailbox>>,
    /// The address of the eight bytes that each launch has for itself. It is locked from clearing them to the launch.
    pub workspace: Mutex<Option<Address>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many commands were begun, and how many of those HIP is still being given.
    begun: u64,
    open: u32,
    is_busy: bool,
    /// What must live until the stream has passed a mark.
    held: VecDeque<(Mark, Box<dyn Send>)>,
}

impl HipQueue {
    pub fn new(machine: &'static Machine, device: DeviceId, priority: i32) -> Self {
        Self { machine, device, priority, line: OnceLock::new() }
    }

    #[inline]
    fn line(&self) -> Result<&Arc<Line>> {
        self.line.get_or_init(|| self.find_line()).as_ref().map_err(Clone::clone)
    }

    fn used_line(&self) -> Option<&Arc<Line>> {
        self.line.get()?.as_ref().ok()
    }

    fn find_line(&self) -> Result<Arc<Line>> {
        let Self { machine, device, priority, .. } = *self;
        // What an idle line lets go of may itself drop a queue, so the list is not locked meanwhile.
        let mut spare = std::mem::take(&mut *machine.spare.lock());
        let suits = |line: &Arc<Line>| line.is_idle() == Ok(true) && (line.device, line.priority) == (device, priority);
        let found = spare.iter().position(suits).map(|at| spare.swap_remove(at));
        machine.spare.lock().extend(spare);
        if let Some(line) = found {
            return Ok(line);
        }
        machine.runtime.select(device)?;
        // SAFETY: it writes one handle.
        let stream = unsafe { ask!(machine.runtime, hipStreamCreateWithPriority(hipStreamNonBlocking, priority)) }?;
        let (mailbox, workspace, state) = Default::default();
        let line = Arc::new(Line { machine, device, priority, stream, mailbox, workspace, state });
        machine.lines.lock().push(line.clone());
        Ok(line)
    }
}

impl Drop for HipQueue {
    fn drop(&mut self) {
        self.machine.spare.lock().extend(self.used_line().cloned());
    }
}

impl Queue for HipQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        let line = self.line()?;
        // SAFETY: the caller vouches for the memory.
        line.give(|| unsafe {
            match command {
                Command::Memcpy(transfer) => line.copy(transfer),
                Command::Memset(fill) => line.fill(fill),
                Command::Launch(launch) => HipKernel::of(&*launch.kernel).launch(line, &launch),
                Command::Wait(event) => {
                    call!(line.machine.runtime, hipStreamWaitEvent(line.stream, HipEvent::of(&*event).mark.handle, 0))
                }
                Command::Host(function) => line.call_on_host(function),
                Command::WaitValue { address, value, comparison } => line.wait_for_value(address, value, comparison),
                Command::WriteValue { address, value } => line.write_value(address, value),
            }
        })
    }

    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>> {
        let line = self.line()?;
        Ok(Arc::new(HipEvent { mark: line.give(|| Mark::record(line, timing))?, line: line.clone() }))
    }

    fn is_idle(&self) -> Result<bool> {
        self.used_line().map_or_else(|| self.machine.reports.check().map(|()| true), |line| line.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        self.used_line().map_or_else(|| self.machine.reports.check(), |line| line.synchronize())
    }
}

impl Line {
    #[inline]
    fn give<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.machine.reports.check()?;
        let mut state = self.state.lock();
        (state.begun, state.open) = (state.begun + 1, state.open + 1);
        if !std::mem::replace(&mut state.is_busy, true) {
            self.machine.memory.busy_streams.fetch_add(1, Ordering::AcqRel);
        }
        drop(state);
        let outcome = work();
        self.state.lock().open -= 1;
        outcome
    }

    /// Keeps `thing` until all that has been given so far has finished.
    pub fn hold(&self, thing: Box<dyn Send>) -> Result<()> {
        let mark = match Mark::record(self, Timing::Untimed) {
            Ok(mark) => mark,
            Err(error) => {
                std::mem::forget(thing);
                return Err(error);
            }
        };
        let mut state = self.state.lock();
        let passed = state.held.iter().take_while(|(mark, _)| mark.is_reached() == Ok(true)).count();
        let released: Vec<_> = state.held.drain(..passed).collect();
        state.held.push_back((mark, thing));
        drop(state);
        drop(released);
        Ok(())
    }

    /// HIP runs the function on a thread from which it may not be called. So the function is dropped later, elsewhere.
    fn call_on_host(self: &Arc<Self>, function: HostFunction) -> Result<()> {
        unsafe extern "C" fn run(data: *mut c_void) {
            // SAFETY: the line holds the pair until this has returned.
            let (line, function) = unsafe { &*data.cast::<(Arc<Line>, HostFunction)>() };
            line.collect();
            if line.machine.reports.check().is_ok() {
                function();
            }
        }
        let pair = Box::into_raw(Box::new((self.clone(), function)));
        // SAFETY: the stream is live, and `pair` is what `run` expects. It is boxed again only to be kept.
        let (outcome, pair) = unsafe {
            (call!(self.machine.runtime, hipLaunchHostFunc(self.stream, run, pair.cast())), Box::from_raw(pair))
        };
        outcome.and_then(|()| self.hold(pair))
    }

    /// Prints what kernels have left so far, and notes a fault.
    #[inline]
    pub fn collect(&self) {
        if let Some(Ok(mailbox)) = self.mailbox.get() {
            mailbox.collect();
        }
        self.machine.reports.look_for_fault();
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.settle(|| self.is_ready())
    }

    /// What HIP says, which counts work that was given to it directly.
    pub fn is_ready(&self) -> Result<bool> {
        let runtime = self.machine.runtime;
        // SAFETY: the stream is live.
        runtime.is_ready("hipStreamQuery", unsafe { (runtime.hip.hipStreamQuery)(self.stream) })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.settle(|| unsafe { call!(self.machine.runtime, hipStreamSynchronize(self.stream)) }.map(|()| true))
            .map(drop)
    }

    /// Has `ask_hip` say whether the work given so far has finished, unless that is known.
    #[inline]
    fn settle(&self, ask_hip: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let state = self.state.lock();
        let (was_busy, given) = (state.is_busy, (state.open == 0).then_some(state.begun));
        drop(state);
        if was_busy {
            if !ask_hip()? {
                return self.machine.reports.check().map(|()| false);
            }
            self.collect();
            let mut state = self.state.lock();
            if given == Some(state.begun) && std::mem::take(&mut state.is_busy) {
                self.mailbox.get().into_iter().flatten().for_each(|mailbox| mailbox.clear());
                self.machine.memory.busy_streams.fetch_sub(1, Ordering::AcqRel);
                let released = std::mem::take(&mut state.held);
                drop(state);
                drop(released);
            }
        }
        self.machine.reports.check().map(|()| true)
    }
}
