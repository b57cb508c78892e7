//! The trace in Chrome's Trace Event format, which Perfetto reads too.
//!
//! Each stream is shown as a track with a made-up thread id. Times are those of a clock that all processes share.
//!
//! A call is first written as a begin event (`"ph":"B"`), which is all that remains of one that crashes or hangs. When
//! it returns, that becomes a complete event (`"ph":"X"`): in place if it is still the last record, and otherwise by
//! appending the whole and blanking the first.

use std::cell::Cell;
use std::io;
use std::path::Path;
use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::arguments::{show_arguments, show_result};
use super::file::TraceFile;
use super::line::{Syntax, TraceLine};
use super::spans::{show_work, write_in_batches};
use crate::call::InterceptedCall;
use crate::memory::ledger::MemoryLocation;
use crate::per_process::lock;
use crate::span::{Span, StreamKey};
use crate::sys;

/// Above the id of any real thread.
const FIRST_STREAM_TRACK: u32 = 10_000_000;

/// Enough for a begin record. If that had to wait for room, the wait would count as the call's.
const SPARE_ROOM: u64 = 1024;

/// A flow's id has the span's in this many low bits, and the process's above them.
const SPAN_ID_BITS: u32 = 40;

/// What every record starts with.
const RECORD_START: &str = ",\n{\"name\":\"";
/// What a begin record ends with.
const BEGIN_RECORD_END: &str = ",\"ph\":\"B\"}";

/// Where a call's begin record lies in the file.
#[derive(Clone, Copy)]
pub struct BeginRecord {
    start: u64,
    end: u64,
}

struct Track {
    id: u32,
    /// Viewers want no overlap within a track, which rounding could otherwise make.
    busy_until: u64,
}

pub struct ChromeTrace {
    file: Mutex<TraceFile>,
    tracks: Mutex<FxHashMap<StreamKey, Track>>,
    process: u64,
    /// What stands between a record's name and its track: `","pid":N,"tid":`.
    process_fields: String,
}

/// Adds a record up to its track. The name must need no escaping.
#[inline]
fn start_record<'a>(line: &'a mut TraceLine, name: &str, process_fields: &str, track: u32) -> &'a mut TraceLine {
    line.put(RECORD_START).put(name).put(process_fields).number(track.into())
}

/// Adds the metadata record that names a process or a track. `kind` is `process_name` or `thread_name`.
fn name_record(line: &mut TraceLine, kind: &str, process_fields: &str, track: u32, name: &str) {
    start_record(line, kind, process_fields, track).put(",\"ph\":\"M\",\"args\":{\"name\":").string(name).put("}}");
}

fn stream_name(stream: StreamKey) -> String {
    match stream {
        StreamKey { thread: Some(thread), .. } => format!("stream of thread {thread}"),
        StreamKey { handle: CU_STREAM_LEGACY, .. } => "default stream".into(),
        StreamKey { handle, .. } => format!("stream {:#x}", handle.0),
    }
}

impl ChromeTrace {
    pub fn open(path: &Path) -> io::Result<Self> {
        let process = std::process::id();
        let process_fields = format!("\",\"pid\":{process},\"tid\":");
        let mut first = TraceLine::new(Syntax::Json);
        name_record(&mut first, "process_name", &process_fields, process, &sys::process_name());
        let file = TraceFile::open(path, first.bytes(), RECORD_START.len() + "process_name\"".len())?;
        Ok(Self { file: Mutex::new(file), tracks: Mutex::default(), process: process.into(), process_fields })
    }

    fn append(&self, line: &TraceLine) -> io::Result<()> {
        let mut file = lock(&self.file);
        file.append(line.bytes())?;
        file.reserve(SPARE_ROOM)
    }

    /// What a call's begin record and its complete record both start with.
    #[inline]
    fn call_head(&self, call: &InterceptedCall, thread: u32) -> TraceLine {
        let mut line = TraceLine::new(Syntax::Json);
        start_record(&mut line, call.info().entry.symbol, &self.process_fields, thread);
        line.put(",\"ts\":").microseconds(call.began);
        line
    }

    pub fn begin_call(&self, call: &InterceptedCall) -> io::Result<BeginRecord> {
        thread_local!(static NAMED_IN_GENERATION: Cell<u32> = const { Cell::new(0) });
        let thread = sys::thread_id();
        if NAMED_IN_GENERATION.replace(sys::fork_generation()) != sys::fork_generation() {
            let mut line = TraceLine::new(Syntax::Json);
            name_record(&mut line, "thread_name", &self.process_fields, thread, &sys::thread_name());
            self.append(&line)?;
        }
        let mut line = self.call_head(call, thread);
        line.put(BEGIN_RECORD_END);
        let range = lock(&self.file).append(line.bytes())?;
        Ok(BeginRecord { start: range.start, end: range.end })
    }

    /// Adds one end of the arrow from a call to its work. `direction` is `flow_out` or `flow_in`.
    fn flow(&self, line: &mut TraceLine, span: u64, direction: &str) {
        line.put(",\"bind_id\":\"").hex(self.process << SPAN_ID_BITS | span);
        line.put("\",\"").put(direction).put("\":true");
    }

    pub fn end_call(
        &self,
        call: &InterceptedCall,
        result: CUresult,
        ended: u64,
        span: Option<u64>,
        begin: Option<BeginRecord>,
    ) -> io::Result<()> {
        let mut tail = TraceLine::new(Syntax::Json);
        tail.put(",\"ph\":\"X\",\"dur\":").microseconds(ended - call.began);
        if let Some(span) = span {
            self.flow(&mut tail, span, "flow_out");
        }
        // No parameter can be called `return`, while some are called `result`.
        show_result(tail.put(",\"args\":{\"return\":"), result);
        if !call.arguments().members().is_empty() {
            tail.comma();
        }
        show_arguments(&mut tail, call, result);
        tail.put("}}");

        let mut file = lock(&self.file);
        if begin.is_some_and(|begin| file.can_extend(begin.end, tail.bytes().len())) {
            file.rewrite_end(BEGIN_RECORD_END.len(), tail.bytes())?;
        } else {
            file.append(&[self.call_head(call, sys::thread_id()).bytes(), tail.bytes()].concat())?;
            if let Some(begin) = begin {
                file.erase(begin.start..begin.end)?;
            }
        }
        file.reserve(SPARE_ROOM)
    }

    pub fn spans(&self, spans: &[Span]) -> io::Result<()> {
        let mut tracks = lock(&self.tracks);
        write_in_batches(spans, Syntax::Json, |line, span| self.span(line, span, &mut tracks), |line| self.append(line))
    }

    fn span(&self, line: &mut TraceLine, span: &Span, tracks: &mut FxHashMap<StreamKey, Track>) {
        let next_id = FIRST_STREAM_TRACK + tracks.len() as u32;
        let track = tracks.entry(span.stream).or_insert_with(|| {
            let name = format!("device {}, {}", span.device, stream_name(span.stream));
            name_record(line, "thread_name", &self.process_fields, next_id, &name);
            Track { id: next_id, busy_until: 0 }
        });
        let start = span.start.max(track.busy_until);
        track.busy_until = start.max(span.start + span.duration.unwrap_or(0));

        let category = if span.duration.is_some() { span.work.category() } else { "unfinished" };
        start_record(line, span.work.name(), &self.process_fields, track.id);
        line.put(",\"ph\":\"X\",\"cat\":\"").put(category);
        line.put("\",\"ts\":").microseconds(start).put(",\"dur\":").microseconds(track.busy_until - start);
        self.flow(line, span.id, "flow_in");
        show_work(line.put(",\"args\":{"), &span.work);
        line.put("}}");
    }

    /// Adds a counter event.
    pub fn memory(&self, location: MemoryLocation, bytes: u64, time: u64) -> io::Result<()> {
        let mut line = TraceLine::new(Syntax::Json);
        line.put(RECORD_START);
        match location {
            // The same as its `Display`, but quicker.
            MemoryLocation::Device(device) => line.put("device ").number(device as u64),
            other => line.put(&other.to_string()),
        };
        line.put(" memory").put(&self.process_fields).number(self.process);
        line.put(",\"ph\":\"C\",\"ts\":").microseconds(time);
        self.append(line.put(",\"args\":{\"bytes\":").number(bytes).put("}}"))
    }

    pub fn close(&self) -> io::Result<()> {
        lock(&self.file).trim()
    }
}
