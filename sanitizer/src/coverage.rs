//! Probed kernels, and the count of the threads that have run each of their lines.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use understudy_ir::debug_info::{DebugInfo, SourceLine, ptx_line};
use understudy_ir::instrument::Metadata;
use understudy_options::message::{Escaped, demangle, say};
use understudy_options::sources::is_toolkit_file;

use crate::report::cannot;
use crate::{Sanitizer, sys};

/// A prepared kernel, as the sanitizer knows it.
pub struct Program {
    pub name: String,
    pub debug_info: DebugInfo,
    pub notes: Metadata,
    /// For each probe that counts, its line and the threads that have passed it.
    pub counts: Box<[(u32, AtomicU64)]>,
}

impl Program {
    pub fn source(&self, line: u32) -> Option<SourceLine> {
        self.debug_info.own_sources(line).first().cloned()
    }

    /// An instruction's line in words.
    pub fn place(&self, line: u32) -> String {
        let sources: Vec<String> = self.debug_info.own_sources(line).iter().map(|it| Escaped(it).to_string()).collect();
        match (&sources[..], ptx_line(line)) {
            ([], 0) => "an unknown line".into(),
            ([], line) => format!("PTX line {line}"),
            ([first], _) => first.clone(),
            ([first, calls @ ..], _) => format!("{first} (inlined at {})", calls.join(", at ")),
        }
    }
}

type Counts = BTreeMap<SourceLine, u64>;

pub(crate) struct Coverage {
    path: PathBuf,
    lines: Mutex<Counts>,
    programs: Mutex<Vec<Arc<Program>>>,
}

impl Sanitizer {
    /// `lines` has the line of each probe.
    pub fn add_program(&self, symbol: &str, debug_info: DebugInfo, notes: Metadata, lines: Vec<u32>) -> Arc<Program> {
        let counts = lines.into_iter().map(|line| (line, AtomicU64::new(0))).collect();
        let program = Arc::new(Program { name: Escaped(demangle(symbol)).to_string(), debug_info, notes, counts });
        self.coverage.iter().for_each(|coverage| coverage.programs.lock().push(Arc::clone(&program)));
        program
    }

    /// Records the lines of a module, so that those which never run show.
    pub fn add_lines(&self, lines: impl FnOnce() -> Vec<SourceLine>) {
        if let Some(coverage) = &self.coverage {
            let lines = lines();
            coverage.lines.lock().extend(lines.into_iter().map(|line| (line, 0)));
        }
    }
}

impl Coverage {
    pub fn new(path: PathBuf) -> Coverage {
        Coverage { path, lines: Mutex::default(), programs: Mutex::default() }
    }

    /// Adds this process's counts to the file's. Says whether that worked.
    pub fn write(&self) -> bool {
        let mut counts = self.lines.lock().clone();
        let programs = self.programs.lock();
        for program in programs.iter() {
            // A line may be several stretches of code, which the same threads go through.
            let mut own: BTreeMap<&SourceLine, u64> = BTreeMap::new();
            for (line, count) in &program.counts {
                for source in program.debug_info.sources(*line) {
                    let most = own.entry(source).or_default();
                    *most = count.load(Ordering::Relaxed).max(*most);
                }
            }
            own.into_iter().for_each(|(source, count)| *counts.entry(source.clone()).or_default() += count);
        }
        if counts.is_empty() && !programs.is_empty() {
            say("--coverage found no lines: build the kernels with -lineinfo");
        }
        // A name that is no file's would stop `genhtml`, and one with a line break would forge records.
        counts.retain(|source, _| !is_toolkit_file(&source.file) && !source.file.contains(char::is_control));
        let written = sys::update_file(&self.path, |old| format(&merge(counts, old)));
        written.inspect_err(|error| say(cannot("write", &self.path, error))).is_ok()
    }
}

fn merge(mut counts: Counts, old: &str) -> Counts {
    let mut file = "";
    for record in old.lines() {
        file = record.strip_prefix("SF:").unwrap_or(file);
        if let Some((line, count)) = record.strip_prefix("DA:").and_then(|rest| rest.split_once(','))
            && let (Ok(line), Ok(count)) = (line.parse(), count.parse::<u64>())
        {
            let sum = counts.entry(SourceLine { file: file.to_owned(), line }).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    counts
}

fn format(counts: &Counts) -> String {
    let mut text = String::new();
    for lines in Vec::from_iter(counts).chunk_by(|a, b| a.0.file == b.0.file) {
        let _ = writeln!(text, "TN:\nSF:{}", lines[0].0.file);
        lines.iter().for_each(|(source, count)| _ = writeln!(text, "DA:{},{count}", source.line));
        let hit = lines.iter().filter(|(_, count)| **count > 0).count();
        let _ = writeln!(text, "LF:{}\nLH:{hit}\nend_of_record", lines.len());
    }
    text
}
