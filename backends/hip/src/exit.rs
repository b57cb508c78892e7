//! Waits at exit until HIP is idle, before it is torn down.
//!
//! HIP's completion thread does the bookkeeping for finished work, which may be well after a wait for that work has
//! returned. If HIP is torn down meanwhile, that thread crashes.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::runtime::call;
use crate::stream::Stream;
use crate::stream_pool::StreamPool;
use crate::sys;

/// A kernel that runs for longer may never end, and then does no harm.
const TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

struct Registration {
    streams: &'static StreamPool,
    process_id: u32,
}

static REGISTRATION: OnceLock<Registration> = OnceLock::new();

/// This must be called after HIP has started, so that its handler runs before HIP's own.
pub fn drain_at_exit(streams: &'static StreamPool) {
    REGISTRATION.get_or_init(|| {
        sys::at_exit(on_exit);
        Registration { streams, process_id: process::id() }
    });
}

extern "C" fn on_exit() {
    let Some(registration) = REGISTRATION.get() else { return };
    // The child of a `fork` has no work.
    if registration.process_id != process::id() {
        return;
    }
    // Some builds of HIP crash if the thread that exits has called them but did not load them.
    if let Ok(drainer) = thread::Builder::new().spawn(|| drain(registration.streams)) {
        _ = drainer.join();
    }
}

/// Gives up at the first step that fails or times out.
fn drain(pool: &StreamPool) {
    let streams = pool.all();
    let deadline = Instant::now() + TIMEOUT;
    if !poll_until(deadline, || streams.iter().all(|stream| stream.is_idle() != Ok(false))) {
        return;
    }
    let Some(stream) = streams.first() else { return };
    let Some(completion_thread) = find_completion_thread(stream, deadline) else { return };
    // It must be seen asleep twice in a row, as it may just be about to be woken.
    let mut was_asleep = false;
    poll_until(deadline, || {
        let is_asleep = !completion_thread.is_awake();
        let stayed_asleep = was_asleep && is_asleep;
        was_asleep = is_asleep;
        stayed_asleep
    });
}

/// Host functions run on that thread too, so one can tell which it is.
fn find_completion_thread(stream: &Stream, deadline: Instant) -> Option<&'static sys::Thread> {
    static FOUND: OnceLock<sys::Thread> = OnceLock::new();
    unsafe extern "C" fn record_thread(_: *mut c_void) {
        FOUND.get_or_init(sys::Thread::current);
    }
    let runtime = stream.shared.runtime;
    // SAFETY: a stream is never destroyed, and `record_thread` ignores its argument.
    unsafe { call!(runtime, hipLaunchHostFunc(stream.handle(), record_thread, std::ptr::null_mut())) }.ok()?;
    if poll_until(deadline, || stream.query_hip() != Ok(false)) { FOUND.get() } else { None }
}

/// Gives whether the condition came to hold in time.
fn poll_until(deadline: Instant, mut condition: impl FnMut() -> bool) -> bool {
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(POLL_INTERVAL);
    }
    true
}
