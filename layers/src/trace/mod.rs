//! `--trace`: a record for each call, for each span of work on the device, and for each change of memory in use.
//!
//! Nothing is held back in a buffer, since the end of a trace matters most when the process has crashed.

mod arguments;
mod chrome;
pub mod escape;
mod file;
mod line;
mod spans;
mod text;

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::CUresult;
use understudy_options::layers::Trace;
use understudy_options::message::{Escaped, say};

use crate::call::InterceptedCall;
use crate::config::config;
use crate::memory::ledger::MemoryLocation;
use crate::per_process::PerProcess;
use crate::span::Span;
pub use chrome::BeginRecord;
use chrome::ChromeTrace;
use text::TextTrace;

enum Tracer {
    Off,
    Text(TextTrace),
    Chrome(ChromeTrace),
}

static TRACER: PerProcess<Tracer> = PerProcess::new(|| {
    let opened = match &config().trace {
        None => Ok(Tracer::Off),
        Some(Trace::Json(path)) => ChromeTrace::open(path).map(Tracer::Chrome),
        Some(text) => TextTrace::open(text.file()).map(Tracer::Text),
    };
    opened.map_err(give_up).unwrap_or(Tracer::Off)
});

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn failure_message(path: &Path, error: impl Display) -> String {
    format!("cannot write the trace to {}: {error}", Escaped(path.display()))
}

/// The program goes on without a trace.
#[cold]
fn give_up(error: io::Error) {
    let is_first_failure = !HAS_FAILED.swap(true, Ordering::Relaxed);
    if is_first_failure && let Some(path) = config().trace.as_ref().and_then(Trace::file) {
        say(failure_message(path, error));
    }
}

/// Runs `body` unless a write has failed before.
#[inline]
fn with_tracer<T: Default>(body: impl FnOnce(&Tracer) -> io::Result<T>) -> T {
    if HAS_FAILED.load(Ordering::Relaxed) {
        return T::default();
    }
    body(&TRACER).map_err(give_up).unwrap_or_default()
}

/// Empties the trace's file for a new run, unless another run is still adding to it.
pub fn start_afresh(trace: &Trace) -> Result<(), String> {
    let (path, content) = match trace {
        Trace::Json(path) => (path, file::EMPTY),
        Trace::Text(path) if text::is_plain_file(path) => (path, &b""[..]),
        _ => return Ok(()),
    };
    file::start_afresh(path, content).map_err(|error| failure_message(path, error))
}

pub fn begin_call(call: &InterceptedCall) -> Option<BeginRecord> {
    with_tracer(|tracer| match tracer {
        Tracer::Chrome(chrome) => chrome.begin_call(call).map(Some),
        Tracer::Off | Tracer::Text(_) => Ok(None),
    })
}

/// `result` is the one that the driver gave, `span` the id of the work that the call has started, and `begin` what
/// [`begin_call`] returned.
pub fn end_call(call: &InterceptedCall, result: CUresult, ended: u64, span: Option<u64>, begin: Option<BeginRecord>) {
    with_tracer(|tracer| match tracer {
        Tracer::Off => Ok(()),
        Tracer::Text(text) => text.end_call(call, result, ended),
        Tracer::Chrome(chrome) => chrome.end_call(call, result, ended, span, begin),
    });
}

pub fn spans(spans: &[Span]) {
    with_tracer(|tracer| match tracer {
        Tracer::Off => Ok(()),
        Tracer::Text(text) => text.spans(spans),
        Tracer::Chrome(chrome) => chrome.spans(spans),
    });
}

/// Records that `bytes` are in use at `location`.
pub fn memory(location: MemoryLocation, bytes: u64, time: u64) {
    with_tracer(|tracer| match tracer {
        Tracer::Chrome(chrome) => chrome.memory(location, bytes, time),
        Tracer::Off | Tracer::Text(_) => Ok(()),
    });
}

pub fn close() {
    if let Some(Tracer::Chrome(chrome)) = TRACER.existing() {
        with_tracer(|_| chrome.close());
    }
}
