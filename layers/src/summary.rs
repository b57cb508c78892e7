//! `--summary`: where the time and the memory went, printed when the process exits.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_options::Bytes;
use understudy_options::message::{Escaped, say};

use crate::api::ROWS;
use crate::config::config;
use crate::entry_point::{EntryPointInfo, Role};
use crate::memory::ledger::{self, Allocation, AllocationKey};
use crate::per_process::{PerProcess, lock};
use crate::span::Span;
use crate::sys;

/// The rest of a table is added up in one row.
const MAX_ROWS: usize = 20;
const MAX_LEAKS: usize = 10;

#[derive(Clone, Copy, Default)]
struct Total {
    count: u64,
    /// Calls that gave an error, or work that did not finish.
    failed: u64,
    nanoseconds: u64,
    bytes: u64,
}

impl Total {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.failed += other.failed;
        self.nanoseconds += other.nanoseconds;
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

type Totals = FxHashMap<&'static str, Total>;

struct Summary {
    began: u64,
    /// A process that only asks for the driver's version has nothing to sum up.
    has_started: bool,
    /// By the entry point's row.
    calls: Vec<Total>,
    kernels: Totals,
    /// Memcpys and memsets.
    transfers: Totals,
}

static SUMMARY: PerProcess<Mutex<Summary>> = PerProcess::new(|| {
    Mutex::new(Summary {
        began: sys::now(),
        has_started: false,
        calls: vec![Total::default(); ROWS],
        kernels: Totals::default(),
        transfers: Totals::default(),
    })
});

#[inline]
pub fn count_call(info: &EntryPointInfo, result: CUresult, nanoseconds: u64) {
    if config().summary {
        // Neither is the program's failure: cudart's own clean-up always runs after the driver has shut down.
        let failed = u64::from(!matches!(result, CUDA_SUCCESS | CUDA_ERROR_NOT_READY | CUDA_ERROR_DEINITIALIZED));
        let mut summary = lock(&SUMMARY);
        summary.has_started |= matches!(info.role, Role::Init) && result == CUDA_SUCCESS;
        summary.calls[info.row].add(Total { count: 1, failed, nanoseconds, bytes: 0 });
    }
}

pub fn count_spans(spans: &[Span]) {
    if !config().summary {
        return;
    }
    let mut summary = lock(&SUMMARY);
    for Span { work, duration, .. } in spans {
        let table = if work.bytes().is_some() { &mut summary.transfers } else { &mut summary.kernels };
        let total = Total {
            count: 1,
            failed: duration.is_none().into(),
            nanoseconds: duration.unwrap_or(0),
            bytes: work.bytes().unwrap_or(0),
        };
        table.entry(work.name()).or_default().add(total);
    }
}

pub fn print() {
    let Some(summary) = SUMMARY.existing().map(lock).filter(|summary| summary.has_started) else { return };
    let name = Escaped(sys::process_name());
    let elapsed = time(sys::now() - summary.began);
    let mut text = format!("summary of {name} (process {}), over {elapsed}\n", std::process::id());

    let mut calls = Totals::default();
    for (entry, total) in ENTRY_POINTS.iter().zip(&summary.calls).filter(|(_, total)| total.count > 0) {
        calls.entry(entry.base).or_default().add(*total);
    }
    let failures = |total: &Total| if total.failed > 0 { total.failed.to_string() } else { String::new() };
    table(&mut text, "call", &calls, "failed", failures);
    table(&mut text, "kernel", &summary.kernels, "unfinished", failures);
    table(&mut text, "copy", &summary.transfers, "bytes", |total| Bytes(total.bytes).to_string());
    drop(summary);
    memory(&mut text);
    say(text);
}

fn time(nanoseconds: u64) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
    match units.into_iter().find(|&(size, _)| nanoseconds >= size) {
        Some((size, unit)) => format!("{:.2} {unit}", nanoseconds as f64 / size as f64),
        None => format!("{nanoseconds} ns"),
    }
}

/// Adds a table with one column of its own, `extra`. The name comes last, since a kernel's may be very long.
fn table(text: &mut String, name_title: &str, rows: &Totals, extra_title: &str, extra: fn(&Total) -> String) {
    let mut rows: Vec<(String, Total)> = rows.iter().map(|(name, total)| (name.to_string(), *total)).collect();
    if rows.is_empty() {
        return;
    }
    rows.sort_by_key(|(_, total)| Reverse(total.nanoseconds));
    if rows.len() > MAX_ROWS {
        let others = rows.split_off(MAX_ROWS - 1);
        let mut sum = Total::default();
        for (_, total) in &others {
            sum.add(*total);
        }
        rows.push((format!("{} others", others.len()), sum));
    }
    let mut row = |time: &str, count: &str, each: &str, extra: &str, name: &str| {
        _ = write!(text, "\n{time:>11} {count:>9} {each:>11} {extra:>11}  {name}");
    };
    row("time", "count", "each", extra_title, name_title);
    for (name, total) in rows {
        let each = time(total.nanoseconds / total.count);
        row(&time(total.nanoseconds), &total.count.to_string(), &each, &extra(&total), &name);
    }
    *text += "\n";
}

fn memory(text: &mut String) {
    *text += "\n";
    for (location, peak) in ledger::peaks() {
        _ = writeln!(text, "  Peak of {location} memory: {}", Bytes(peak));
    }
    let mut leaks = ledger::never_freed();
    let bytes = Bytes(leaks.iter().map(|leak| leak.bytes).sum());
    *text += &match leaks.len() {
        0 => "  Never freed: nothing\n".into(),
        1 => format!("  Never freed: {bytes} in 1 allocation\n"),
        count => format!("  Never freed: {bytes} in {count} allocations\n"),
    };
    leaks.sort_by_key(|leak| Reverse(leak.bytes));
    for leak in leaks.iter().take(MAX_LEAKS) {
        let Allocation { key, bytes, location, entry_point, serial, .. } = *leak;
        let (AllocationKey::Address(value) | AllocationKey::Array(value) | AllocationKey::Physical(value)) = key;
        let bytes = Bytes(bytes);
        _ = writeln!(text, "{bytes:>13}  {value:#x}, {location} memory from {entry_point}, allocation {serial}");
    }
    if leaks.len() > MAX_LEAKS {
        _ = writeln!(text, "{:>13}  and {} more, none larger", "", leaks.len() - MAX_LEAKS);
    }
}
