//! The trace as text. Lines are written whole, so that threads, processes and the program's own output do not mix.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use cuda_types::*;

use super::arguments::{show_arguments, show_result};
use super::file;
use super::line::{Syntax, TraceLine};
use super::spans::{show_work, write_in_batches};
use crate::call::InterceptedCall;
use crate::span::Span;
use crate::sys;

pub struct TextTrace {
    out: &'static File,
    process: u64,
    /// Times count from here.
    opened: u64,
}

/// Whether the path is a file of the trace's own, and not a pipe or another name for one of the program's streams.
pub fn is_plain_file(path: &Path) -> bool {
    let names_descriptor =
        ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
    !names_descriptor && path.metadata().map_or(true, |found| found.is_file() || found.is_dir())
}

impl TextTrace {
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
        Ok(Self { out, process: std::process::id().into(), opened: sys::now() })
    }

    /// Adds `SECONDS [PROCESS `.
    fn start_line<'a>(&self, line: &'a mut TraceLine, time: u64) -> &'a mut TraceLine {
        let microseconds = time.saturating_sub(self.opened) / 1000;
        line.fixed_point::<6>(microseconds).put(" [").number(self.process).put(" ")
    }

    fn write(&self, line: &TraceLine) -> io::Result<()> {
        let mut out = self.out;
        out.write_all(line.bytes())
    }

    pub fn end_call(&self, call: &InterceptedCall, result: CUresult, ended: u64) -> io::Result<()> {
        let line = &mut TraceLine::new(Syntax::Text);
        self.start_line(line, call.began).put("thread ").number(sys::thread_id().into()).put("] ");
        show_arguments(line.put(call.info().entry.symbol).put("("), call, result);
        show_result(line.put(") = "), result);
        self.write(end_line(line, Some(ended - call.began)))
    }

    pub fn spans(&self, spans: &[Span]) -> io::Result<()> {
        let show = |line: &mut TraceLine, span: &Span| {
            self.start_line(line, span.start).put("stream ").hex(span.stream.handle.0 as u64);
            show_work(line.put("] \"").put(span.work.name()).put("\" ("), &span.work);
            end_line(line.put(")"), span.duration);
        };
        write_in_batches(spans, Syntax::Text, show, |line| self.write(line))
    }
}

fn end_line(line: &mut TraceLine, duration: Option<u64>) -> &mut TraceLine {
    match duration {
        Some(duration) => line.put(" <").microseconds(duration).put(" us>\n"),
        None => line.put(" <did not finish>\n"),
    }
}
