//! A kind of work whose size can be chosen.

use std::time::Instant;

use understudy_testkit::Driver;

pub struct Workload {
    pub name: &'static str,
    pub usual_size: usize,
    /// Does the work at a size, and gives the seconds that it took.
    pub measure: fn(&Driver, usize) -> f64,
}

pub const fn workload(name: &'static str, usual_size: usize, measure: fn(&Driver, usize) -> f64) -> Workload {
    Workload { name, usual_size, measure }
}

pub fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}
