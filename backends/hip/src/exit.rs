//! Lets HIP come to rest before it is torn down.
//!
//! A thread of HIP's does the bookkeeping for finished work, which may be well after a wait for that work has returned. If
//! HIP is torn down meanwhile, that thread crashes.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::queue::Line;
use crate::runtime::call;
use crate::{Machine, sys};

/// A kernel that runs for longer may never end, and so does no harm.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(1);

static MACHINE: OnceLock<(&Machine, u32)> = OnceLock::new();

/// This must follow HIP's start, so that it runs before HIP's own handlers.
pub fn wait_for(machine: &'static Machine) {
    extern "C" fn exiting() {
        // The child of a `fork` has no work.
        if let Some(&(machine, _)) = MACHINE.get().filter(|(_, id)| *id == process::id()) {
            // Some builds of HIP crash if the thread that exits has called them but did not load them.
            let _ = thread::Builder::new().spawn(|| drain(machine)).map(thread::JoinHandle::join);
        }
    }
    MACHINE.get_or_init(|| {
        sys::at_exit(exiting);
        (machine, process::id())
    });
}

/// Gives up at the first thing that does not come about in time.
fn drain(machine: &Machine) -> Option<()> {
    let (lines, deadline) = (machine.lines.lock().clone(), Instant::now() + PATIENCE);
    until(deadline, || lines.iter().all(|line| line.is_idle() != Ok(false)))?;
    let bookkeeper = find_bookkeeper(lines.first()?, deadline)?;
    // It is seen asleep twice, as it may just be about to be woken.
    let mut was_asleep = false;
    until(deadline, || {
        let is_asleep = !bookkeeper.is_awake();
        std::mem::replace(&mut was_asleep, is_asleep) && is_asleep
    })
}

/// Host functions run on that thread too.
fn find_bookkeeper(line: &Line, deadline: Instant) -> Option<&'static sys::Thread> {
    static FOUND: OnceLock<sys::Thread> = OnceLock::new();
    unsafe extern "C" fn note(_: *mut c_void) {
        FOUND.get_or_init(sys::Thread::current);
    }
    // SAFETY: the stream is live, and `note` ignores its argument.
    unsafe { call!(line.machine.runtime, hipLaunchHostFunc(line.stream, note, std::ptr::null_mut())) }.ok()?;
    until(deadline, || line.is_ready() != Ok(false))?;
    FOUND.get()
}

fn until(deadline: Instant, mut is_so: impl FnMut() -> bool) -> Option<()> {
    while !is_so() {
        (Instant::now() < deadline).then(|| thread::sleep(PAUSE))?;
    }
    Some(())
}
