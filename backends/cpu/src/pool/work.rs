//! What the pool runs: work made of numbered units, such as a launch's blocks or a copy's pieces.

use std::any::Any;
use std::ops::Range;

use parking_lot::Mutex;
use understudy_backend::Fault;

/// A unit that was set aside while it polls, with all that it needs to go on.
pub type ParkedUnit = Box<dyn Any + Send>;

/// The unit that was parked, if one was.
pub type WorkResult = Result<Option<ParkedUnit>, Fault>;

pub trait Work: Send + Sync {
    fn info(&self) -> WorkInfo;

    /// Runs units from the front of the range until it is empty or one is parked. The rest stay in the range.
    fn run(&self, units: &mut Range<u64>) -> WorkResult;

    /// Runs a unit until it ends or is parked again.
    ///
    /// # Safety
    /// This very work must have parked it.
    unsafe fn resume(&self, _parked: ParkedUnit) -> WorkResult {
        unreachable!("work that parks a unit can resume it")
    }

    /// Asks the units that are running to stop soon.
    fn cancel(&self) {}
}

#[derive(Clone, Copy)]
pub struct WorkInfo {
    /// At least one.
    pub units: u64,
    pub cost: UnitCost,
    pub residency: Residency,
}

/// What is known of the time that a unit takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnitCost {
    /// Each is worth a time slice of its own.
    Large,
    /// Anything from nanoseconds to minutes, and not the same for all.
    Unknown,
}

/// How many units may have been started and not ended.
#[derive(Clone, Copy)]
pub struct Residency {
    /// As many as the device holds at once.
    pub limit: usize,
    /// The units are known to wait for one another, so there is no point in holding any back.
    pub cooperative: bool,
}

impl Residency {
    /// For work that never parks.
    pub const UNLIMITED: Self = Self { limit: usize::MAX, cooperative: false };
}

/// A function as work of one unit.
pub(super) struct CallbackWork(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl CallbackWork {
    pub fn new(callback: Box<dyn FnOnce() + Send>) -> Self {
        Self(Mutex::new(Some(callback)))
    }
}

impl Work for CallbackWork {
    fn info(&self) -> WorkInfo {
        WorkInfo { units: 1, cost: UnitCost::Large, residency: Residency::UNLIMITED }
    }

    fn run(&self, units: &mut Range<u64>) -> WorkResult {
        units.start = units.end;
        let callback = self.0.lock().take().expect("a unit runs once");
        callback();
        Ok(None)
    }
}
