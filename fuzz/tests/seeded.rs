//! Each target on its seeds and on changes to them, from a fixed seed.

use understudy_fuzz::{FuzzTarget, Random, api, cache_entry, image, ptx, suppressions};

/// Both outcomes must be common, or the changes test little.
fn try_out(target: FuzzTarget, rounds: usize) {
    let mut random = Random(0);
    let mut accepted = 0;
    let mut refused = 0;
    for seed in (target.seeds)() {
        (target.run)(&seed);
        for round in 0..rounds {
            let mut input = seed.clone();
            for _ in 0..=round % 3 {
                (target.mutate)(&mut input, &mut random);
            }
            if (target.run)(&input) {
                accepted += 1;
            } else {
                refused += 1;
            }
        }
    }
    assert!(accepted >= 10 && refused >= 10, "{accepted} were accepted and {refused} refused");
}

#[test]
fn damaged_images_are_refused_or_read() {
    try_out(image::TARGET, 400);
}

#[test]
fn damaged_ptx_is_refused_or_lowered_soundly() {
    try_out(ptx::TARGET, 9);
}

#[test]
fn only_whole_cache_entries_count() {
    try_out(cache_entry::TARGET, 300);
}

#[test]
fn suppressions_match_as_the_plain_matcher_says() {
    try_out(suppressions::TARGET, 1000);
}

#[test]
fn calls_agree_with_the_model() {
    understudy_testkit::isolated(&[("UNDERSTUDY_ENGINE", "interpreter")], || try_out(api::TARGET, 20));
}
