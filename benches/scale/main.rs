//! Times each kind of work at its usual size and at ten times that. Where cost is linear, the ratio is about ten.

#[allow(dead_code, reason = "only the macro is needed")]
#[path = "../calls/mod.rs"]
mod calls;
mod code;
#[allow(dead_code, reason = "no kernel's answer is needed")]
#[path = "../startup/generate.rs"]
mod generate;
mod objects;
#[path = "../report/mod.rs"]
mod report;

use std::time::Instant;

use understudy_testkit::Driver;

const ROUNDS: usize = 3;

/// A name, the usual size, and what gives the seconds for a size.
type Case = (&'static str, usize, fn(&Driver, usize) -> f64);

fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

fn main() {
    // SAFETY: there is no other thread yet. A compiler in the background would disturb the times.
    unsafe { std::env::set_var("UNDERSTUDY_ENGINE", "interpreter") };
    let (driver, wanted) = (Driver::ours(), std::env::args().skip(1).find(|word| !word.starts_with('-')));
    driver.enter();
    report::heading("Cost at ten times the size");
    report::table(&["Work", "Usual size", "Time", "At ten times", "Ratio"]);
    for &(name, size, measure) in code::CASES.iter().chain(objects::CASES) {
        if wanted.as_ref().is_none_or(|wanted| name.contains(wanted)) {
            let best = |size| (0..ROUNDS).map(|_| measure(driver, size)).fold(f64::INFINITY, f64::min);
            let (usual, large) = (best(size), best(10 * size));
            let cells = [size.to_string(), report::time(usual), report::time(large), format!("{:.1}x", large / usual)];
            report::row(name, cells);
        }
    }
}
