//! The trace as text. Lines are written whole, so that threads, processes and the program's own output do not mix.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use cuda_types::*;

use super::line::Line;
use super::{arguments, file, in_batches, show_result, show_work};
use crate::sys;
use crate::watch::Call;
use crate::watch::spans::Span;

pub struct Text {
    out: &'static File,
    process: u64,
    epoch: u64,
}

/// Whether the path is a file of the trace's own, and not a pipe or another name for one of the program's streams.
pub fn is_plain_file(path: &Path) -> bool {
    let names_descriptor =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    !names_descriptor && path.metadata().map_or(true, |found| found.is_file() || found.is_dir())
}

impl Text {
    /// Without a path it goes to standard error.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let out = match path {
            None => sys::standard_error(),
            Some(path) => {
                let out = File::options().read(is_plain_file(path)).append(true).create(true).open(path)?;
                file::mark_in_use(&out);
                Box::leak(Box::new(out))
            }
        };
        Ok(Self { out, process: std::process::id().into(), epoch: sys::now() })
    }

    /// `SECONDS [PROCESS `.
    fn begin<'a>(&self, line: &'a mut Line, time: u64) -> &'a mut Line {
        let microseconds = time.saturating_sub(self.epoch) / 1000;
        line.number(microseconds / 1_000_000).put(".").padded(microseconds % 1_000_000, 6);
        line.put(" [").number(self.process).put(" ")
    }

    fn write(&self, line: &Line) -> io::Result<()> {
        { self.out }.write_all(line.bytes())
    }

    pub fn call(&self, call: &Call, result: CUresult, ended: u64) -> io::Result<()> {
        let line = &mut Line::new(false);
        self.begin(line, call.began).put("thread ").number(sys::thread_id().into()).put("] ");
        arguments::show(line.put(call.plan.entry.symbol).put("("), call, result == CUDA_SUCCESS);
        show_result(line.put(") = "), result);
        self.write(end(line, Some(ended - call.began)))
    }

    pub fn spans(&self, spans: &[Span]) -> io::Result<()> {
        let show = |line: &mut Line, span: &Span| {
            self.begin(line, span.start).put("stream ").hex(span.lane.stream.0 as u64);
            show_work(line.put("] \"").put(span.work.name()).put("\" ("), &span.work);
            end(line.put(")"), span.duration);
        };
        in_batches(spans, false, show, |line| self.write(line))
    }
}

fn end(line: &mut Line, duration: Option<u64>) -> &mut Line {
    match duration {
        Some(duration) => line.put(" <").microseconds(duration).put(" us>\n"),
        None => line.put(" <did not finish>\n"),
    }
}
