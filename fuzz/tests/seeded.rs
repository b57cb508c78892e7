//! Each target on its seeds and on changes to them, from a fixed seed.

use understudy_fuzz::{Random, Target, api, cache_entry, image, ptx, suppressions};

/// Both outcomes must be common, or the changes test little.
fn try_out(target: Target, rounds: usize) {
    let (mut random, mut outcomes) = (Random(0), [0; 2]);
    for seed in (target.seeds)() {
        (target.run)(&seed);
        for round in 0..rounds {
            let mut input = seed.clone();
            (0..=round % 3).for_each(|_| (target.mutate)(&mut input, &mut random));
            outcomes[usize::from((target.run)(&input))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count >= 10), "refused and accepted: {outcomes:?}");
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
