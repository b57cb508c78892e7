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
mod workload;

use understudy_testkit::Driver;

use workload::Workload;

const ROUNDS: usize = 3;

fn main() {
    // A compiler in the background would disturb the times.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("UNDERSTUDY_ENGINE", "interpreter") };
    let driver = Driver::ours();
    let wanted = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    driver.enter();
    report::heading("Cost at ten times the size");
    report::table(&["Work", "Usual size", "Time", "At ten times", "Ratio"]);
    for &Workload { name, usual_size: size, measure } in code::WORKLOADS.iter().chain(objects::WORKLOADS) {
        if wanted.as_ref().is_none_or(|wanted| name.contains(wanted)) {
            let best = |size| (0..ROUNDS).map(|_| measure(driver, size)).fold(f64::INFINITY, f64::min);
            let usual = best(size);
            let large = best(10 * size);
            let cells = [size.to_string(), report::time(usual), report::time(large), format!("{:.1}x", large / usual)];
            report::row(name, cells);
        }
    }
}
