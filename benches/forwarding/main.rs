//! Times what forwarding and the layers add to a call, over a driver that does nothing, and what the cache saves on
//! NVIDIA's driver if there is one.
//!
//! A figure is the mean over many calls in a process of its own, so it includes the growth of a trace's file. It is
//! the best of several such runs, in which the settings alternate. `--library FILE` measures another build.

#[path = "../report/mod.rs"]
mod report;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use understudy_testkit::{Run, library, with_test_settings};

const RUNS: usize = 5;

type Variables<'a> = &'a [(&'a str, &'a str)];

struct Bench {
    dir: tempfile::TempDir,
    library: PathBuf,
}

impl Bench {
    fn build(&self, name: &str, source: &str, flags: &[&str]) {
        let mut cc = Command::new("cc");
        cc.current_dir(&self.dir).args(["-std=gnu11", "-O2", "-xc", "-", "-o", name]).args(flags);
        cc.run_with(source.as_bytes(), understudy_testkit::TIME_LIMIT).expect_success();
    }

    /// The mean seconds of `count` calls of the kind that `calls.c` knows as `what`. `None` if the driver fails.
    fn time(&self, library: &Path, variables: Variables, what: &str, count: u32) -> Option<f64> {
        for file in ["trace.json", "trace.txt"] {
            // Only a run that traced has left one.
            let _ = fs::remove_file(self.dir.path().join(file));
        }
        let mut calls = Command::new(self.dir.path().join("calls"));
        // NVIDIA's driver may be found only on the search path.
        let search_path = env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path));
        with_test_settings(&mut calls).current_dir(&self.dir).envs(search_path);
        calls.env("UNDERSTUDY_BACKEND", "nvidia").envs(variables.iter().copied());
        calls.arg(library).arg(what).arg(count.to_string()).run().stdout.trim().parse().ok()
    }

    /// The best time of each pair of a library and its settings.
    fn best_times<const N: usize>(&self, setups: [(&Path, Variables); N], what: &str, count: u32) -> [f64; N] {
        let mut times = [f64::INFINITY; N];
        for _ in 0..RUNS {
            for (best, (library, variables)) in times.iter_mut().zip(setups) {
                *best = best.min(self.time(library, variables, what, count).expect("the calls succeed"));
            }
        }
        times
    }

    fn overhead(&self) {
        let no_op = ("UNDERSTUDY_NVIDIA_DRIVER", "no_op.so");
        let ours = &*self.library;
        let setups: [(&Path, Variables); 6] = [
            (Path::new("./no_op.so"), &[]),
            (ours, &[no_op]),
            (ours, &[no_op, ("UNDERSTUDY_SUMMARY", "on")]),
            (ours, &[no_op, ("UNDERSTUDY_TRACE", "trace.json")]),
            (ours, &[no_op, ("UNDERSTUDY_TRACE", "/dev/null")]),
            (ours, &[no_op, ("UNDERSTUDY_TRACE", "trace.txt")]),
        ];
        report::heading("What is added to a call of a driver that does nothing");
        report::table(&["Call", "Direct", "Forwarding", "Summary", "JSON trace", "Text, discarded", "Text file"]);
        for (name, what, calls) in [
            ("`cuDeviceGetAttribute`", "attribute", 1.0),
            ("`cuMemAlloc` or `cuMemFree`", "small", 2.0),
            ("`cuMemcpyHtoDAsync`, and its span", "copy", 1.0),
            ("`cuLaunchKernel`, and its span", "launch", 1.0),
        ] {
            let [direct, others @ ..] = self.best_times(setups, what, 50_000).map(|time| time / calls);
            let added = others.map(|time| format!("+{}", report::time((time - direct).max(0.0))));
            report::row(name, [report::time(direct)].into_iter().chain(added));
        }
    }

    fn cache(&self) {
        report::heading("Allocating and freeing on NVIDIA's driver");
        if self.time(&self.library, &[], "attribute", 1).is_none() {
            return println!("\nThis machine has no NVIDIA GPU.");
        }
        report::table(&["Size", "Without the cache", "With it", "Faster"]);
        for (name, what) in [("4 KiB", "small"), ("64 MiB", "large")] {
            let setups: [(&Path, Variables); 2] =
                [(&self.library, &[]), (&self.library, &[("UNDERSTUDY_CACHE_ALLOCATIONS", "on")])];
            let [without, with] = self.best_times(setups, what, 1000);
            report::row(name, [report::time(without), report::time(with), format!("{:.0}x", without / with)]);
        }
    }
}

fn main() {
    let named = env::args().skip_while(|argument| argument != "--library").nth(1);
    let library = named.map_or_else(library, |file| std::path::absolute(file).expect("--library names a file"));
    let bench = Bench { dir: tempfile::tempdir().expect("a temporary folder"), library };
    bench.build("no_op.so", include_str!("no_op.c"), &["-shared", "-fPIC"]);
    bench.build("calls", include_str!("calls.c"), &["-ldl"]);
    bench.overhead();
    bench.cache();
}
