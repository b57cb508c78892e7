//! Lets pending work finish before HIP is torn down, since HIP crashes if work finishes meanwhile.

use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::{Machine, sys};

/// A kernel that runs for longer may never end, and so does no harm.
const PATIENCE: Duration = Duration::from_secs(5);
/// Time enough for HIP's own thread to learn that the work has finished.
const PAUSE: Duration = Duration::from_millis(10);

static MACHINE: OnceLock<(&Machine, u32)> = OnceLock::new();

/// This must follow HIP's start, so that it runs before HIP's own handlers.
pub fn wait_for(machine: &'static Machine) {
    extern "C" fn exiting() {
        // The child of a `fork` has no work.
        if let Some(&(machine, _)) =
            MACHINE.get().filter(|(machine, id)| *id == process::id() && machine.memory.is_busy())
        {
            // Some builds of HIP crash if the thread that exits has called them but did not load them.
            let _ = thread::Builder::new().spawn(|| drain(machine)).map(thread::JoinHandle::join);
        }
    }
    MACHINE.get_or_init(|| {
        sys::at_exit(exiting);
        (machine, process::id())
    });
}

fn drain(machine: &Machine) {
    let (lines, started) = (machine.lines.lock().clone(), Instant::now());
    while lines.iter().any(|line| line.is_idle() == Ok(false)) && started.elapsed() < PATIENCE {
        thread::sleep(PAUSE);
    }
    thread::sleep(PAUSE);
}
