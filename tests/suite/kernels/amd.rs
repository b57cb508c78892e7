//! The same cases on the HIP back end. Real HIP loads each one's code object, and the stand-in GPU interprets the IR
//! that it was made from, in waves of the target's width.

use understudy_testkit::hip;

use super::{FILES, case, expected, mistakes, outcomes};

/// What the back end may refuse instead, by how the names of the cases start.
const REFUSED: &[&str] = &[
    "b128",
    "bad_matrix",
    "contended_b128",
    "empty_allocation",
    "fragment",
    "free_twice",
    "heap",
    "ldmatrix",
    "mma",
    "order_of_a_sum_of_four",
    "sparse",
    "wmma",
];

/// Faults that AMD's hardware does not notice, or that make HIP abort the process.
const UNCAUGHT: &[&str] = &["fault beyond_shared", "fault misaligned", "fault null", "fault scattered"];

fn run_on(target: &str) {
    let variables = hip::variables(target);
    let variables: Vec<_> = variables.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let mut wrong = String::new();
    for file in FILES {
        let mut cases = case::read(file);
        let mut expected = expected(file, &cases);
        let is_among = |name: &str, starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
        cases.retain(|case| !is_among(&case.name, UNCAUGHT));
        for case in cases.iter_mut().filter(|case| is_among(&case.name, REFUSED)) {
            expected.push(format!("{}: CUDA_ERROR_NOT_SUPPORTED", case.name));
            case.faults = false;
            case.says.clear();
        }
        wrong += &mistakes(&outcomes(&cases, target, &variables, None).unwrap_or_default(), &expected, target);
    }
    assert!(wrong.is_empty(), "{wrong}");
}

macro_rules! targets {
    ($($target:ident)*) => {
        $(#[test] fn $target() { run_on(stringify!($target)) })*

        #[test]
        fn every_target_is_run() {
            assert_eq!([$(stringify!($target)),*], hip::TARGETS);
        }
    };
}

targets!(gfx1030 gfx1100 gfx1201 gfx90a gfx942);
