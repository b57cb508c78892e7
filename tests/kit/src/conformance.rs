//! Runs the conformance cases on a driver and compares its transcript with NVIDIA's.
//!
//! `tests/conformance/answers/AREA.txt` is what NVIDIA's driver printed. `differences/AREA.txt` lists, in the form
//! that [`mismatches`] prints, where we differ on purpose. Every listed difference needs a reason and must still be
//! there, so the list cannot go stale.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Nvcc, Run, files_in, repository, with_test_settings};

/// The lines of each case, by its name.
type Cases<'a> = BTreeMap<&'a str, Vec<&'a str>>;

fn file(folder: &str, area: &str) -> PathBuf {
    repository().join("tests/conformance").join(folder).join(area).with_extension("txt")
}

/// Where NVIDIA's answers for `area` are kept.
pub fn answers_file(area: &str) -> PathBuf {
    file("answers", area)
}

/// The areas that have recorded answers.
pub fn areas() -> Vec<String> {
    let files = files_in("tests/conformance/answers", "txt");
    files.iter().filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned())).collect()
}

/// The program that holds all cases. `RUNNER AREA [CASE]` runs them on the driver in `LD_PRELOAD`.
pub fn runner() -> PathBuf {
    Nvcc::of_all(sources(&areas(), "linux")).flags(["-cudart", "none", "-lcuda"]).program()
}

/// The sources of a runner that holds the cases of `areas`, for an operating system.
pub fn sources(areas: &[impl AsRef<str>], system: &str) -> Vec<PathBuf> {
    let cases = ["runner", "harness"].into_iter().chain(areas.iter().map(AsRef::as_ref));
    let files = cases.map(|name| file("cases", name)).chain([file("systems", system)]);
    files.map(|file| file.with_extension("cpp")).collect()
}

/// What the driver at `library` answers in `area`.
pub fn transcript(library: &Path, area: &str) -> String {
    transcript_with([("LD_PRELOAD", library)], area)
}

/// What the driver that these variables preload answers.
pub fn transcript_with(variables: impl IntoIterator<Item = (&'static str, impl AsRef<OsStr>)>, area: &str) -> String {
    let mut runner = Command::new(runner());
    with_test_settings(&mut runner).envs(variables).arg(area).run().expect_success().stdout
}

/// One paragraph for each case of `transcript` that is neither NVIDIA's answer nor a listed difference.
pub fn mismatches(area: &str, transcript: &str) -> Vec<String> {
    mismatches_under(&["differences"], area, transcript)
}

/// Like [`mismatches`], with the lists of differences in these folders. What a later one says of a case replaces what
/// an earlier one does.
pub fn mismatches_under(folders: &[&str], area: &str, transcript: &str) -> Vec<String> {
    let answers = fs::read_to_string(answers_file(area)).expect("the area has recorded answers");
    let lists: Vec<_> =
        folders.iter().map(|folder| fs::read_to_string(file(folder, area)).unwrap_or_default()).collect();
    compare(&answers, &lists.join("\n"), transcript)
}

fn compare(answers: &str, differences: &str, transcript: &str) -> Vec<String> {
    let [answers, differences, transcript] = [answers, differences, transcript].map(parse);
    let mut names: Vec<_> = answers.keys().chain(differences.keys()).chain(transcript.keys()).collect();
    names.sort();
    names.dedup();
    let judge = |name: &&str| {
        let (Some(theirs), Some(ours)) = (answers.get(name), transcript.get(name)) else {
            return Some(format!("[{name}]\nThe case and its recorded answer do not both exist."));
        };
        let found = difference(theirs, ours);
        let (reasons, listed): (Vec<&str>, Vec<&str>) =
            differences.get(name).into_iter().flatten().partition(|line| line.starts_with('#'));
        if found == listed && (listed.is_empty() == reasons.is_empty()) {
            None
        } else if found.is_empty() {
            Some(format!("[{name}]\nThe listed difference is gone."))
        } else {
            Some(format!("[{name}]\n{}", found.join("\n")))
        }
    };
    names.into_iter().filter_map(judge).collect()
}

fn parse(text: &str) -> Cases<'_> {
    let mut cases = Cases::new();
    let mut current = None;
    for line in text.lines().filter(|line| !line.is_empty()) {
        if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            current = Some(cases.entry(name).insert_entry(Vec::new()).into_mut());
        } else if let Some(lines) = &mut current {
            lines.push(line);
        }
    }
    cases
}

/// NVIDIA's lines that we lack, marked `-`, and ours in their place, marked `+`.
fn difference(mut theirs: &[&str], mut ours: &[&str]) -> Vec<String> {
    // Where NVIDIA's driver crashes, any error is right, and nothing is known about what follows.
    let crash = theirs.last().and_then(|line| line.strip_suffix("CRASH"));
    let survived = |line: &&str| !line.ends_with("CRASH") && !line.ends_with("HANG");
    if let Some(question) = crash
        && ours.iter().all(survived)
    {
        let last = theirs.len() - 1;
        let refused = ours.get(last).and_then(|line| line.strip_prefix(question)).is_some_and(|code| code != "SUCCESS");
        let known = if refused { last } else { last + 1 };
        theirs = &theirs[..known];
        ours = &ours[..known.min(ours.len())];
    }
    let mut lines = Vec::new();
    for at in 0..theirs.len().max(ours.len()) {
        if theirs.get(at) != ours.get(at) || !ours.get(at).is_some_and(survived) {
            if let Some(line) = theirs.get(at) {
                lines.push(format!("- {line}"));
            }
            if let Some(line) = ours.get(at) {
                lines.push(format!("+ {line}"));
            }
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWERS: &str = "# a card\n\n[one]\nf() -> SUCCESS\nx -> 1\n";
    const CHANGED: &str = "[one]\nf() -> SUCCESS\nx -> 2\n";

    #[test]
    fn a_changed_line_is_reported() {
        assert!(compare(ANSWERS, "", ANSWERS).is_empty());
        assert_eq!(compare(ANSWERS, "", CHANGED), ["[one]\n- x -> 1\n+ x -> 2"]);
        assert_eq!(compare(ANSWERS, "", "[one]\nf() -> SUCCESS\n"), ["[one]\n- x -> 1"]);
        assert_eq!(compare(ANSWERS, "", "[two]\n").len(), 2);
    }

    #[test]
    fn a_listed_difference_needs_a_reason_and_must_exist() {
        let listed = "[one]\n# Because.\n- x -> 1\n+ x -> 2\n";
        assert!(compare(ANSWERS, listed, CHANGED).is_empty());
        assert_eq!(compare(ANSWERS, &listed.replace("# Because.\n", ""), CHANGED).len(), 1);
        assert_eq!(compare(ANSWERS, listed, ANSWERS), ["[one]\nThe listed difference is gone."]);
    }

    #[test]
    fn where_nvidia_crashes_only_an_error_will_do() {
        let passes = |ours: &str| compare("[one]\nf() -> CRASH\n", "", &format!("[one]\n{ours}\n")).is_empty();
        assert!(passes("f() -> INVALID_VALUE\ng() -> SUCCESS"));
        assert!(!passes("f() -> SUCCESS") && !passes("f() -> CRASH") && !passes("f() -> INVALID_VALUE\ng() -> HANG"));
    }
}
