//! Gives a test a process of its own.
//!
//! The driver reads its settings once, and a kernel fault poisons its process, so many tests cannot share one.

use std::process::Command;
use std::{env, thread};

use crate::{ProcessOutput, Run, with_test_settings};

/// Tells the child which call of [`isolated`] it stands for.
const MARKER: &str = "TESTKIT_ISOLATED";

/// Runs `body` in a fresh copy of this test binary that has `variables` set, and panics if it fails there.
///
/// Call it on the test's own thread, whose name selects the test in the child. A test may call it several times with
/// different variables. In the parent it returns the child's output. The child runs the rest of the test's code too,
/// and there it returns `None`.
#[track_caller]
pub fn isolated(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<ProcessOutput> {
    let call = format!("{} {variables:?}", std::panic::Location::caller());
    let finished = format!("finished {call}");
    if let Ok(wanted) = env::var(MARKER) {
        if wanted == call {
            body();
            println!("{finished}");
        }
        return None;
    }
    let test = thread::current().name().expect("`isolated` is called on the test's own thread").to_owned();
    let mut child = Command::new(env::current_exe().expect("the test binary has a path"));
    with_test_settings(&mut child).args(["--exact", "--nocapture", &test]);
    let mut outcome = child.envs(variables.iter().copied()).env(MARKER, &call).run().expect_success();
    assert!(outcome.stdout.contains(&finished), "the child did not reach the end of the test: {outcome}");
    // The harness adds this to the output of a slow test.
    outcome.stdout = outcome.stdout.replace(&format!("test {test} has been running for over 60 seconds\n"), "");
    Some(outcome)
}

/// Like [`isolated`], for variables whose values are owned.
#[track_caller]
pub fn isolated_with(variables: &[(&str, String)], body: impl FnOnce()) -> Option<ProcessOutput> {
    isolated(&variables.iter().map(|(name, value)| (*name, value.as_str())).collect::<Vec<_>>(), body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_call_gets_its_own_process_and_variables() {
        for value in ["one", "two"] {
            let outcome = isolated(&[("COLOUR", value)], || eprint!("{}", env::var("COLOUR").unwrap()));
            assert!(outcome.is_none_or(|outcome| outcome.stderr == value));
        }
    }
}
