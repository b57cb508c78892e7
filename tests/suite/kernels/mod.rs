//! Runs the cases in `tests/kernels` under both engines, and compares each outcome with that on NVIDIA's hardware.
//!
//! With `RECORD_DRIVER` set to the path of NVIDIA's driver, the same code records those outcomes instead.

mod amd;
pub mod case;
mod launch;
mod programs;

use std::path::Path;
use std::{env, fs};

use case::Case;
use understudy_testkit::{Driver, ENGINES, isolated};

macro_rules! files {
    ($($file:ident)*) => {
        $(#[test] fn $file() { run_file(stringify!($file)) })*

        pub const FILES: &[&str] = &[$(stringify!($file)),*];
    };
}

files!(asynchronous atomics barriers calls errors flow matrices memory modules polling runtime warps);

#[test]
fn every_file_is_run() {
    let paths = fs::read_dir(case::folder()).unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "ptx")) {
        assert!(FILES.iter().any(|file| path.file_stem().unwrap() == *file), "{path:?}");
    }
}

/// Large kernels get other code for gathers and scatters, and may run half a warp at a time.
#[test]
fn a_large_kernel_has_the_same_outcome() {
    let wrong = ["atomics", "barriers", "calls", "errors", "memory"].map(|file| {
        let mut cases = case::read(file);
        for case in &mut cases {
            case.is_large = true;
        }
        let outcomes = outcomes(&cases, "jit", &[("UNDERSTUDY_ENGINE", "jit"), ("FILE", file)], None);
        mistakes(&outcomes.unwrap_or_default(), &expected(file, &cases), "jit")
    });
    assert!(wrong.concat().is_empty(), "{}", wrong.concat());
}

/// Starts a child's report of a case, and ends what the kernel printed.
const MARK: &str = "\n@@ ";

/// One line for each case, `name: outcome`, from child processes. Within those children it gives `None`.
///
/// `recording` is the path of NVIDIA's driver, if that is to run the cases.
fn outcomes(cases: &[Case], engine: &str, variables: &[(&str, &str)], recording: Option<&str>) -> Option<Vec<String>> {
    // A case that faults gets a process of its own, and all others share one.
    let (faulting, others): (Vec<&Case>, Vec<&Case>) = cases.iter().partition(|case| case.faults);
    let mut lines = Vec::new();
    let mut is_parent = true;
    for group in faulting.chunks(1).chain([&others[..]]).filter(|group| !group.is_empty()) {
        let variables = [variables, &[("FIRST_CASE", &group[0].name)]].concat();
        let Some(child) = isolated(&variables, || run_and_report(group, engine, recording)) else {
            is_parent = false;
            continue;
        };
        lines.extend(read_reports(group, &child.stdout));
        if recording.is_none() {
            for Case { name, says, .. } in group {
                for text in says {
                    assert!(child.stderr.contains(text), "{name} ({engine}) does not say `{text}`:\n{}", child.stderr);
                }
            }
        }
        eprint!("{}", child.stderr);
    }
    is_parent.then_some(lines)
}

/// Prints, for each case: a mark, its name, whatever its kernel prints, another mark, and its outcome.
fn run_and_report(cases: &[&Case], engine: &str, recording: Option<&str>) {
    let cu = recording.map_or_else(Driver::ours, |path| Driver::load(Path::new(path)));
    cu.enter();
    if recording.is_some() {
        eprintln!("{}", cu.hardware());
    }
    for case in cases {
        println!("{MARK}{}", case.name);
        let outcome = launch::run(cu, case);
        // SAFETY: a null stream means all streams. Kernels print through the C library's.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        println!("{MARK}{outcome}");
        // SAFETY: it takes no arguments.
        let is_poisoned = unsafe { cu.cuCtxSynchronize() } != cuda_types::CUDA_SUCCESS;
        assert!(case.faults || !is_poisoned, "{} under {engine}: {outcome}", case.name);
    }
}

/// Turns what [`run_and_report`] printed into a line for each case.
fn read_reports(cases: &[&Case], stdout: &str) -> Vec<String> {
    let pieces: Vec<&str> = stdout.split(MARK).skip(1).collect();
    let line = |(case, report): (&&Case, &[&str])| {
        let printed = &report[0][case.name.len() + 1..];
        let outcome = report[1].lines().next().unwrap_or("");
        if printed.is_empty() {
            format!("{}: {outcome}", case.name)
        } else {
            format!("{}: {outcome} prints {printed:?}", case.name)
        }
    };
    cases.iter().zip(pieces.chunks(2)).map(line).collect()
}

fn run_file(file: &str) {
    let mut cases = case::read(file);
    let answers = case::folder().join(file).with_extension("answers");
    if let Ok(driver) = env::var("RECORD_DRIVER") {
        cases.retain(|case| case.expect.is_none());
        if let Some(lines) = outcomes(&cases, "auto", &[], Some(&driver)) {
            fs::write(answers, lines.join("\n") + "\n").expect("the answers are writable");
        }
        return;
    }
    let expected = expected(file, &cases);
    let under = |engine| {
        let outcomes = outcomes(&cases, engine, &[("UNDERSTUDY_ENGINE", engine)], None);
        mistakes(&outcomes.unwrap_or_default(), &expected, engine)
    };
    let wrong = ENGINES.map(under).concat();
    assert!(wrong.is_empty(), "{wrong}");
}

fn expected(file: &str, cases: &[Case]) -> Vec<String> {
    let recorded = fs::read_to_string(case::folder().join(file).with_extension("answers"));
    let recorded = recorded.expect("the answers have been recorded");
    let stated = cases.iter().filter_map(|case| Some(format!("{}: {}", case.name, case.expect.as_ref()?)));
    let expected: Vec<String> = recorded.lines().map(str::to_owned).chain(stated).collect();
    assert_eq!(expected.len(), cases.len(), "the cases have changed: record their answers again");
    expected
}

/// Describes each outcome that is not among the expected ones.
fn mistakes(outcomes: &[String], expected: &[String], engine: &str) -> String {
    let describe = |line: &String| {
        let name = line.split_inclusive(": ").next().unwrap_or(line);
        let wanted = expected.iter().find(|it| it.starts_with(name)).map_or("nothing", String::as_str);
        format!("\n{name}({engine}) {}", difference(line, wanted))
    };
    outcomes.iter().filter(|line| !expected.contains(line)).map(describe).collect()
}

/// Shows two lines from the first word at which they differ.
fn difference(got: &str, wanted: &str) -> String {
    let same = got.split(' ').zip(wanted.split(' ')).take_while(|(a, b)| a == b).count();
    let rest = |line: &str| line.split(' ').skip(same).take(16).collect::<Vec<_>>().join(" ");
    format!("after {same} items:\n     got {}\n  wanted {}", rest(got), rest(wanted))
}
