//! `compile --print-after` and `--time-passes`: what each pass left of one kernel, and how long it took.

use std::fmt::Write;
use std::time::{Duration, Instant};

use understudy_ir::pipeline::{PASSES, PassObserver};
use understudy_ir::{Kernel, amd};
use understudy_options::message::Escaped;

/// The step before the passes, from PTX to the IR.
pub const LOWER: &str = "lower";
const ALL: &str = "all";

/// What `--print-after` takes.
pub fn pass_names() -> Vec<&'static str> {
    let mut names = vec![ALL, LOWER];
    for pass in PASSES {
        if !names.contains(&pass.name) {
            names.push(pass.name);
        }
    }
    names.extend(amd::pass_names());
    names
}

pub struct PassReport<'a> {
    print_after: &'a [String],
    /// The IR after each of those passes.
    pub dumps: String,
    started: Instant,
    times: Vec<(&'static str, Duration)>,
}

impl PassReport<'_> {
    pub fn new(print_after: &[String]) -> PassReport<'_> {
        PassReport { print_after, dumps: String::new(), started: Instant::now(), times: Vec::new() }
    }

    /// Times a step that leaves no IR to print.
    pub fn time<T>(&mut self, name: &'static str, step: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = step();
        self.times.push((name, started.elapsed()));
        result
    }

    pub fn time_table(&self, kernel: &str) -> String {
        let total = self.times.iter().map(|&(_, time)| time).sum();
        let mut table = format!("// Times for kernel `{}`\n", Escaped(kernel));
        for (name, time) in self.times.iter().copied().chain([("total", total)]) {
            let _ = writeln!(table, "// {:>10.3} ms  {name}", time.as_secs_f64() * 1e3);
        }
        table
    }
}

impl PassObserver for PassReport<'_> {
    fn before_pass(&mut self, _name: &'static str) {
        self.started = Instant::now();
    }

    fn after_pass(&mut self, name: &'static str, kernel: &Kernel) {
        self.times.push((name, self.started.elapsed()));
        if self.print_after.iter().any(|wanted| wanted == name || wanted == ALL) {
            let _ = writeln!(self.dumps, "// After {name}\n{kernel}");
        }
    }
}
