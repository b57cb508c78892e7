//! Many threads call the driver at random, each beside its own model, and memory must stay flat.
//!
//! It runs for `SOAK_SECONDS`, or else for a few.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use understudy_fuzz::{Random, api};

const THREADS: u64 = 32;
/// Between stages, all threads have ended and nothing is allocated.
const STAGES: u32 = 10;
/// What caches and the C library's heap may still gain after the first stages.
const SLACK_KIB: u64 = 48 << 10;

fn resident_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != "VmRSS:");
    words.nth(1).unwrap().parse().unwrap()
}

#[test]
fn many_threads_get_right_results_in_flat_memory() {
    let seconds = env::var("SOAK_SECONDS").map_or(4, |seconds| seconds.parse().expect("SOAK_SECONDS is a number"));
    let cache = tempfile::tempdir().unwrap();
    // SAFETY: this is the only test in its process.
    unsafe {
        env::set_var("UNDERSTUDY_CACHE_DIR", cache.path());
        env::set_var("UNDERSTUDY_COMPILER", understudy_testkit::command());
    }
    api::enter();
    let free = api::free_bytes();
    let actions = AtomicUsize::new(0);
    let mut resident = Vec::new();
    for stage in 0..STAGES {
        let end = Instant::now() + Duration::from_secs(seconds) / STAGES;
        let work = |mut random: Random| {
            api::enter();
            while Instant::now() < end {
                actions.fetch_add(api::run_among_others(&random.bytes(api::INPUT_BYTES)), Relaxed);
            }
        };
        let first = u64::from(stage) * THREADS;
        thread::scope(|scope| {
            for seed in first..first + THREADS {
                scope.spawn(move || work(Random(seed)));
            }
        });
        api::expect_free(free);
        resident.push(resident_kib());
        println!("{} actions, {} MiB resident", actions.load(Relaxed), resident[stage as usize] >> 10);
    }
    let (early, late) = resident.split_at(resident.len() / 2);
    let limit = early.iter().max().unwrap() + SLACK_KIB;
    assert!(late.iter().any(|&kib| kib <= limit), "it grows: {resident:?}");
}
