//! What the pool runs: work made of numbered units, such as a launch's blocks or a copy's pieces.

use std::any::Any;
use std::ops::Range;

use understudy_backend::Fault;

/// A unit that was set aside while it polls, with all that it needs to go on.
pub type Parked = Box<dyn Any + Send>;

pub type Outcome = Result<Option<Parked>, Fault>;

pub trait Work: Send + Sync {
    fn shape(&self) -> Shape;

    /// Runs units from the front of the range until it is empty or one is parked. The rest stay in the range.
    fn run(&self, units: &mut Range<u64>) -> Outcome;

    /// Runs a unit that this work parked, until it ends or is parked again.
    fn resume(&self, _parked: Parked) -> Outcome {
        unreachable!("work that parks a unit can resume it")
    }

    /// Asks the units that are running to stop soon.
    fn cancel(&self) {}
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// At least one.
    pub units: u64,
    pub cost: Cost,
    pub residency: Residency,
}

/// What is known of the time that a unit takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cost {
    /// Each is worth a turn of its own.
    Large,
    /// Anything from nanoseconds to minutes, and not the same for all.
    Unknown,
}

/// How many units may have been started and not ended.
#[derive(Clone, Copy)]
pub struct Residency {
    /// As many as the program was told run together.
    pub promised: usize,
    /// As many as it may get when it is stuck with fewer.
    pub most: usize,
    /// The units are known to wait for one another, so there is no point in holding any back.
    pub cooperative: bool,
}

impl Residency {
    /// For work that never parks.
    pub const UNLIMITED: Self = Self { promised: usize::MAX, most: usize::MAX, cooperative: false };
}
