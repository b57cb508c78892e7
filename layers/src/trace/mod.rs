//! `--trace`: a record for each call, for each span of work on the device, and for each change of memory in use.
//!
//! Nothing is held back in a buffer, since the end of a trace matters most when the process has crashed.

mod arguments;
mod chrome;
mod file;
pub mod line;
mod text;

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::CUresult;
use understudy_options::layers::Trace;
use understudy_options::message::{Escaped, say};

use crate::memory::ledger::Place;
use crate::per_process::PerProcess;
use crate::watch::Call;
use crate::watch::spans::Span;
use crate::watch::work::Work;
use chrome::Chrome;
use line::Line;
use text::Text;

/// Where the file says that a call has begun.
#[derive(Clone, Copy)]
pub struct Unfinished(u64, u64);

enum Tracer {
    Off,
    Text(Text),
    Chrome(Chrome),
}

static TRACER: PerProcess<Tracer> = PerProcess::new(|| {
    let opened = match &crate::wanted().trace {
        None => Ok(Tracer::Off),
        Some(Trace::Json(path)) => Chrome::open(path).map(Tracer::Chrome),
        Some(text) => Text::open(text.file()).map(Tracer::Text),
    };
    opened.map_err(give_up).unwrap_or(Tracer::Off)
});

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn complaint(path: &Path, error: impl Display) -> String {
    format!("cannot write the trace to {}: {error}", Escaped(path.display()))
}

/// The program goes on without a trace.
#[cold]
fn give_up(error: io::Error) {
    if let (false, Some(path)) =
        (HAS_FAILED.swap(true, Ordering::Relaxed), crate::wanted().trace.as_ref().and_then(Trace::file))
    {
        say(complaint(path, error));
    }
}

#[inline]
fn write<T: Default>(body: impl FnOnce(&Tracer) -> io::Result<T>) -> T {
    if HAS_FAILED.load(Ordering::Relaxed) { T::default() } else { body(&TRACER).map_err(give_up).unwrap_or_default() }
}

/// Empties the trace's file for a new run, unless another run is still adding to it.
pub fn start_afresh(trace: &Trace) -> Result<(), String> {
    let (path, content) = match trace {
        Trace::Json(path) => (path, file::EMPTY),
        Trace::Text(path) if text::is_plain_file(path) => (path, &b""[..]),
        _ => return Ok(()),
    };
    file::start_afresh(path, content).map_err(|error| complaint(path, error))
}

pub fn entering(call: &Call) -> Option<Unfinished> {
    write(|tracer| if let Tracer::Chrome(chrome) = tracer { chrome.entering(call).map(Some) } else { Ok(None) })
}

/// `span` is the id of the work that the call has started.
pub fn call(call: &Call, result: CUresult, ended: u64, span: Option<u64>, unfinished: Option<Unfinished>) {
    write(|tracer| match tracer {
        Tracer::Off => Ok(()),
        Tracer::Text(text) => text.call(call, result, ended),
        Tracer::Chrome(chrome) => chrome.call(call, result, ended, span, unfinished),
    });
}

pub fn spans(spans: &[Span]) {
    write(|tracer| match tracer {
        Tracer::Off => Ok(()),
        Tracer::Text(text) => text.spans(spans),
        Tracer::Chrome(chrome) => chrome.spans(spans),
    });
}

pub fn memory(place: Place, bytes: u64, time: u64) {
    write(|tracer| if let Tracer::Chrome(chrome) = tracer { chrome.memory(place, bytes, time) } else { Ok(()) });
}

pub fn close() {
    if let Some(Tracer::Chrome(chrome)) = TRACER.existing() {
        write(|_| chrome.close());
    }
}

/// Has `show` add each span to a line, and `write` take several at once, but few enough that a pipe keeps them whole.
fn in_batches(
    spans: &[Span],
    is_json: bool,
    mut show: impl FnMut(&mut Line, &Span),
    write: impl Fn(&Line) -> io::Result<()>,
) -> io::Result<()> {
    const BATCH_BYTES: usize = 2048;
    let mut spans = spans.iter().peekable();
    while spans.peek().is_some() {
        let mut line = Line::new(is_json);
        while let Some(span) = spans.next_if(|_| line.bytes().len() < BATCH_BYTES) {
            show(&mut line, span);
        }
        write(&line)?;
    }
    Ok(())
}

fn show_result(line: &mut Line, result: CUresult) {
    use cuda_types::shape::{Shape, Shaped};
    if let Shape::Enumeration(constants) = CUresult::SHAPE {
        arguments::enumeration(line, constants, result.0);
    }
}

/// What there is to say about work besides its name, in the form of arguments.
fn show_work(line: &mut Line, work: &Work) {
    let sides = |line: &mut Line, name, [x, y, z]: [u64; 3]| {
        line.key(name).put("[").number(x).comma().number(y).comma().number(z).put("]");
    };
    if let Work::Kernel { grid_and_block: Some([a, b, c, x, y, z]), .. } = *work {
        sides(line, "grid", [a, b, c]);
        sides(line.comma(), "block", [x, y, z]);
    } else if let Work::Graph(handle) = *work {
        line.key("graph").quote().hex(handle).quote();
    } else if let Some(bytes) = work.bytes() {
        line.key("bytes").number(bytes);
    }
}
