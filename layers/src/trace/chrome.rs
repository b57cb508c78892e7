//! The trace in Chrome's format, which Perfetto reads too.
//!
//! A stream's row is a thread that does not exist. Times are those of a clock that all processes share.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::file::TraceFile;
use super::line::Line;
use super::{Unfinished, arguments, in_batches, show_result, show_work};
use crate::memory::ledger::Place;
use crate::per_process::{generation, lock};
use crate::sys;
use crate::watch::Call;
use crate::watch::spans::{Lane, Span};

/// Above the id of any real thread.
const FIRST_STREAM_ROW: u32 = 10_000_000;

/// Enough for the record of a call that is under way. If that had to wait for room, the wait would count as the call's.
const SPARE_ROOM: u64 = 1024;

struct Row {
    id: u32,
    /// Viewers want no overlap within a row, which rounding could otherwise make.
    busy_until: u64,
}

pub struct Chrome {
    file: Mutex<TraceFile>,
    rows: Mutex<FxHashMap<Lane, Row>>,
    process: u64,
    /// What stands between a name and a row: `","pid":N,"tid":`.
    owner: String,
}

/// How the record of a call that is under way ends.
const UNDER_WAY: &str = ",\"ph\":\"B\"}";

/// Adds a record up to its row. The name must need no escaping.
#[inline]
fn begin<'a>(line: &'a mut Line, name: &str, owner: &str, row: u32) -> &'a mut Line {
    line.put(",\n{\"name\":\"").put(name).put(owner).number(row.into())
}

/// Adds the record that gives a process or a row its name.
fn naming<'a>(line: &'a mut Line, what: &str, owner: &str, row: u32, name: &str) -> &'a mut Line {
    begin(line, what, owner, row).put(",\"ph\":\"M\",\"args\":{\"name\":").string(name).put("}}")
}

impl Chrome {
    pub fn open(path: &Path) -> io::Result<Self> {
        let process = std::process::id();
        let owner = format!("\",\"pid\":{process},\"tid\":");
        let mut first = Line::new(true);
        naming(&mut first, "process_name", &owner, process, &sys::process_name());
        let file = TraceFile::open(path, first.bytes(), ",\n{\"name\":\"process_name\"".len())?;
        Ok(Self { file: Mutex::new(file), rows: Mutex::default(), process: process.into(), owner })
    }

    fn append(&self, line: &Line) -> io::Result<()> {
        let mut file = lock(&self.file);
        file.append(line.bytes()).and_then(|_| file.reserve(SPARE_ROOM))
    }

    /// What a call's record starts with, both while it is under way and afterwards.
    #[inline]
    fn head(&self, call: &Call, thread: u32) -> Line {
        let mut line = Line::new(true);
        begin(&mut line, call.plan.entry.symbol, &self.owner, thread).put(",\"ts\":").microseconds(call.began);
        line
    }

    /// Says that a call has begun, which is all that remains of one that crashes or hangs.
    pub fn entering(&self, call: &Call) -> io::Result<Unfinished> {
        thread_local!(static NAMED_IN: Cell<u32> = const { Cell::new(0) });
        let thread = sys::thread_id();
        if NAMED_IN.replace(generation()) != generation() {
            self.append(naming(&mut Line::new(true), "thread_name", &self.owner, thread, &sys::thread_name()))?;
        }
        let mut line = self.head(call, thread);
        line.put(UNDER_WAY);
        lock(&self.file).append(line.bytes()).map(|place| Unfinished(place.start, place.end))
    }

    /// Draws an arrow from a call to its work.
    fn flow(&self, line: &mut Line, span: u64, end: &str) {
        line.put(",\"bind_id\":\"").hex(self.process << 40 | span).put("\",\"").put(end).put("\":true");
    }

    pub fn call(
        &self,
        call: &Call,
        result: CUresult,
        ended: u64,
        span: Option<u64>,
        unfinished: Option<Unfinished>,
    ) -> io::Result<()> {
        let mut line = Line::new(true);
        line.put(",\"ph\":\"X\",\"dur\":").microseconds(ended - call.began);
        span.inspect(|&span| self.flow(&mut line, span, "flow_out"));
        // No parameter can have this name, while some are called `result`.
        show_result(line.put(",\"args\":{\"return\":"), result);
        line.put(if call.arguments.members.is_empty() { "" } else { "," });
        arguments::show(&mut line, call, result == CUDA_SUCCESS);
        line.put("}}");
        let whole = || [self.head(call, sys::thread_id()).bytes(), line.bytes()].concat();
        let mut file = lock(&self.file);
        match unfinished {
            Some(Unfinished(_, end)) if file.can_extend(end, line.bytes().len()) => {
                file.rewrite_end(UNDER_WAY.len(), line.bytes())?
            }
            Some(Unfinished(start, end)) => file.append(&whole()).and_then(|_| file.erase(start..end))?,
            None => _ = file.append(&whole())?,
        }
        file.reserve(SPARE_ROOM)
    }

    pub fn spans(&self, spans: &[Span]) -> io::Result<()> {
        let mut rows = lock(&self.rows);
        in_batches(spans, true, |line, span| self.span(line, span, &mut rows), |line| self.append(line))
    }

    fn span(&self, line: &mut Line, span: &Span, rows: &mut FxHashMap<Lane, Row>) {
        let next = FIRST_STREAM_ROW + rows.len() as u32;
        let row = rows.entry(span.lane).or_insert(Row { id: next, busy_until: 0 });
        if row.id == next {
            let stream = match span.lane {
                Lane { thread: Some(thread), .. } => format!("stream of thread {thread}"),
                Lane { stream: CU_STREAM_LEGACY, .. } => "default stream".into(),
                Lane { stream, .. } => format!("stream {:#x}", stream.0),
            };
            naming(line, "thread_name", &self.owner, row.id, &format!("device {}, {stream}", span.device));
        }
        let start = span.start.max(row.busy_until);
        row.busy_until = start.max(span.start + span.duration.unwrap_or(0));

        begin(line, span.work.name(), &self.owner, row.id);
        line.put(",\"ph\":\"X\",\"cat\":\"").put(if span.duration.is_some() {
            span.work.category()
        } else {
            "unfinished"
        });
        line.put("\",\"ts\":").microseconds(start).put(",\"dur\":").microseconds(row.busy_until - start);
        self.flow(line, span.id, "flow_in");
        show_work(line.put(",\"args\":{"), &span.work);
        line.put("}}");
    }

    pub fn memory(&self, place: Place, bytes: u64, time: u64) -> io::Result<()> {
        let mut line = Line::new(true);
        line.put(",\n{\"name\":\"");
        match place {
            Place::Device(device) => line.put("device ").number(device as u64),
            other => line.put(&other.to_string()),
        };
        line.put(" memory").put(&self.owner).number(self.process).put(",\"ph\":\"C\",\"ts\":").microseconds(time);
        self.append(line.put(",\"args\":{\"bytes\":").number(bytes).put("}}"))
    }

    pub fn close(&self) -> io::Result<()> {
        lock(&self.file).trim()
    }
}
