//! `--coverage`: how many threads have run each source line, written at exit as an lcov trace file.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use understudy_ir::debug_info::SourceLine;
use understudy_options::message::say;
use understudy_options::sources::is_toolkit_file;

use crate::kernel::KernelInfo;
use crate::sys;
use crate::wording::file_error;

type LineCounts = BTreeMap<SourceLine, u64>;

pub struct Coverage {
    path: PathBuf,
    /// Every line of every loaded module, with a count of 0.
    lines: Mutex<LineCounts>,
    kernels: Mutex<Vec<Arc<KernelInfo>>>,
}

impl Coverage {
    pub fn new(path: PathBuf) -> Coverage {
        Coverage { path, lines: Mutex::default(), kernels: Mutex::default() }
    }

    pub fn add_lines(&self, lines: Vec<SourceLine>) {
        self.lines.lock().extend(lines.into_iter().map(|line| (line, 0)));
    }

    pub fn add_kernel(&self, kernel: Arc<KernelInfo>) {
        self.kernels.lock().push(kernel);
    }

    /// Adds this process's counts to the file's. Says whether that worked.
    pub fn write(&self) -> bool {
        let mut counts = self.lines.lock().clone();
        let kernels = self.kernels.lock();
        for kernel in kernels.iter() {
            for (source, count) in kernel_counts(kernel) {
                *counts.entry(source.clone()).or_default() += count;
            }
        }
        if counts.is_empty() && !kernels.is_empty() {
            say("--coverage found no lines: build the kernels with -lineinfo");
        }
        // A name that is no file's would stop `genhtml`, and one with a line break would forge records.
        counts.retain(|source, _| !is_toolkit_file(&source.file) && !source.file.contains(char::is_control));
        let written = sys::update_file(&self.path, |old| {
            add_lcov(&mut counts, old);
            to_lcov(&counts)
        });
        if let Err(error) = &written {
            say(file_error("write", &self.path, error));
        }
        written.is_ok()
    }
}

/// A source line may have several counters, which the same threads pass. So its count is their maximum, not their sum.
fn kernel_counts(kernel: &KernelInfo) -> BTreeMap<&SourceLine, u64> {
    let mut counts = BTreeMap::new();
    for counter in &kernel.counters {
        for source in kernel.debug_info.sources(counter.line) {
            let most = counts.entry(source).or_default();
            *most = counter.threads.load(Ordering::Relaxed).max(*most);
        }
    }
    counts
}

fn add_lcov(counts: &mut LineCounts, lcov: &str) {
    let mut file = "";
    for record in lcov.lines() {
        if let Some(name) = record.strip_prefix("SF:") {
            file = name;
        } else if let Some((line, count)) = record.strip_prefix("DA:").and_then(|rest| rest.split_once(','))
            && let Ok(line) = line.parse()
            && let Ok(count) = count.parse::<u64>()
        {
            let sum = counts.entry(SourceLine { file: file.to_owned(), line }).or_default();
            *sum = sum.saturating_add(count);
        }
    }
}

fn to_lcov(counts: &LineCounts) -> String {
    let mut text = String::new();
    for lines in Vec::from_iter(counts).chunk_by(|(a, _), (b, _)| a.file == b.file) {
        let (first, _) = lines[0];
        let _ = writeln!(text, "TN:\nSF:{}", first.file);
        for (source, count) in lines {
            let _ = writeln!(text, "DA:{},{count}", source.line);
        }
        let hit = lines.iter().filter(|(_, count)| **count > 0).count();
        let _ = writeln!(text, "LF:{}\nLH:{hit}\nend_of_record", lines.len());
    }
    text
}
