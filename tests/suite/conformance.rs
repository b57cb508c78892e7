//! Replays `tests/conformance` on our driver: it must answer as NVIDIA's did, but for the listed differences.

use understudy_testkit::{conformance, files_in, library};

macro_rules! areas {
    ($($area:ident)*) => {
        const AREAS: &[&str] = &[$(stringify!($area)),*];
        $(#[test]
        fn $area() {
            let area = stringify!($area);
            let mismatches = conformance::mismatches(area, &conformance::transcript(&library(), area));
            assert!(mismatches.is_empty(), "- NVIDIA, + Understudy\n\n{}", mismatches.join("\n\n"));
        })*
    };
}

areas! {
    arrays capture contexts copies devices graph_state graphs host_memory launches legacy linear_memory memory_kinds
    modules pool_reuse pools stale_handles stale_images streams surfaces textures virtual_memory
}

#[test]
fn every_area_has_answers_and_a_test() {
    let mut files = files_in("tests/conformance/cases", "cpp");
    files.retain(|file| !file.ends_with("harness.cpp") && !file.ends_with("runner.cpp"));
    assert_eq!(files.iter().map(|file| file.file_stem().unwrap()).collect::<Vec<_>>(), AREAS);
    assert_eq!(conformance::areas(), AREAS);
}
