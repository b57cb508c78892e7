//! The host's side of `printf` and `assert` in kernels, for every back end.
//!
//! As with NVIDIA's driver, text is held back until the host next waits for the device: what the host prints between a
//! launch and that wait comes first.

mod format;
mod sys;

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use understudy_options::message::Escaped;

pub use format::{MAX_TEXT, Source, format};

/// With more than this held back, NVIDIA's driver would drop the oldest text. We write it early instead.
const MAX_HELD: usize = 1 << 20;

static HELD: Mutex<Vec<u8>> = Mutex::new(Vec::new());
/// Lets a synchronisation skip the lock when nothing was printed.
static ANY_HELD: AtomicBool = AtomicBool::new(false);

/// Adds to the text that the next [`flush_output`] writes.
pub fn hold_output(text: &[u8]) {
    let mut held = HELD.lock();
    held.extend(text);
    ANY_HELD.store(true, Ordering::Release);
    if held.len() > MAX_HELD {
        write_held(&mut held);
    }
}

/// Writes what kernels have printed.
#[inline]
pub fn flush_output() {
    if ANY_HELD.load(Ordering::Acquire) {
        write_held(&mut HELD.lock());
    }
}

fn write_held(held: &mut Vec<u8>) {
    sys::write_out(&std::mem::take(held));
    ANY_HELD.store(false, Ordering::Release);
}

/// One thread's failed `assert`.
pub struct Assertion {
    pub condition: Vec<u8>,
    pub file: Vec<u8>,
    pub function: Vec<u8>,
    pub line: u64,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

impl Assertion {
    /// Prints NVIDIA's line, so that what reads a program's output finds it.
    pub fn report(&self) {
        let [condition, file, function] =
            [&self.condition, &self.file, &self.function].map(|text| Escaped(String::from_utf8_lossy(text)));
        let [block, thread] = [self.block, self.thread].map(|[x, y, z]| format!("[{x},{y},{z}]"));
        let line = self.line;
        let text =
            format!("{file}:{line}: {function}: block: {block}, thread: {thread} Assertion `{condition}` failed.\n");
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}
