//! Compares our verdict on mutated PTX with that of `ptxas`. `tests/validation/README.md` says how to run more.

mod mutator;
mod seeds;

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use understudy_ir::lower::Program;
use understudy_ptx::image::Source;
use understudy_testkit::{Run, Tool};

use mutator::Mutator;

const MUTANTS_IN_CI: u64 = 200;

/// Some mutants make `ptxas` loop for ever.
const PTXAS_TIME_LIMIT: Duration = Duration::from_secs(20);

/// The oldest architecture that `ptxas` makes code for. It takes PTX for older targets too.
const OLDEST_ARCHITECTURE: u32 = 75;

/// Why a module is invalid, if it is.
type Verdict = Result<(), String>;

fn our_verdict(text: &str) -> Verdict {
    let program = Program::link(vec![Source { text: text.to_owned(), allows_contraction: true }]);
    program.map_err(|error| error.to_string())?.validate().map_err(|error| error.to_string())
}

/// The `-arch` that stands for the module's own `.target`.
fn architecture(text: &str) -> String {
    let after_target = text.split_once(".target").map_or("", |(_, rest)| rest);
    let name = after_target.split([',', ' ', '\t', '\n']).find(|word| !word.is_empty()).unwrap_or_default();
    let suffixed = name.rsplit('_').next().unwrap_or_default();
    let digits = suffixed.trim_end_matches(['a', 'f']);
    match digits.parse() {
        // CUDA 13 renamed this architecture.
        Ok(101) => format!("sm_110{}", &suffixed[digits.len()..]),
        Ok(OLDEST_ARCHITECTURE..) => format!("sm_{suffixed}"),
        _ => format!("sm_{OLDEST_ARCHITECTURE}"),
    }
}

/// The verdict of `ptxas` on the module in `file`, or `None` if it crashes or hangs.
fn nvidias_verdict(file: &Path, text: &str) -> Option<Verdict> {
    let mut ptxas = Command::new(Tool::Cuda13.prefix().join("bin/ptxas"));
    let outcome = ptxas
        .arg("-arch")
        .arg(architecture(text))
        .arg(file)
        .arg("-o")
        .arg(file.with_extension("o"))
        .run_with(&[], PTXAS_TIME_LIMIT);
    match outcome.status.code() {
        Some(0) => Some(Ok(())),
        _ if outcome.stderr.contains("error") || outcome.stderr.contains("fatal") => Some(Err(outcome.stderr)),
        _ => None,
    }
}

fn number_from(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |value| value.parse().expect("a number"))
}

#[test]
fn every_seed_is_accepted() {
    for seed in seeds::families().iter().flatten() {
        assert_eq!(our_verdict(&seed.text()), Ok(()), "{}", seed.text());
    }
}

#[test]
fn mutants_are_judged_as_ptxas_judges_them() {
    let mutator = Mutator::new(seeds::families());
    let first = number_from("FIRST_MUTANT", 0);
    let count = number_from("MUTANTS", MUTANTS_IN_CI);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mutants");
    fs::create_dir_all(&folder).unwrap();

    let mut refused = 0;
    let mut differences = Vec::new();
    for number in first..first + count {
        let text = mutator.mutant(number);
        let file = folder.join(format!("{number}.ptx"));
        fs::write(&file, &text).unwrap();
        let ours = our_verdict(&text);
        refused += u64::from(ours.is_err());
        match nvidias_verdict(&file, &text) {
            Some(theirs) if theirs.is_ok() != ours.is_ok() => {
                differences.push(format!("{}\n  ours: {ours:?}\n  ptxas: {theirs:?}", file.display()));
            }
            _ => fs::remove_file(&file).unwrap(),
        }
        fs::remove_file(file.with_extension("o")).ok();
    }
    assert!(differences.is_empty(), "{} of {count} differ:\n{}", differences.len(), differences.join("\n"));
    assert!(0 < refused && refused < count, "{refused} of {count} mutants are invalid");
}
