//! Deals one piece of work out in turns.
//!
//! Units start in index order. They go out in chunks that grow while they prove short, so that tiny blocks are cheap,
//! and shrink towards the end, so that all threads finish together, though not to where asking for one costs most.
//!
//! Once a unit has been parked, units depend on one another and go out singly. Parked ones are resumed in rotation.
//! Each holds a frame and slows the rotation, so more are started only after a whole round in which none ended.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use understudy_backend::{Fault, FaultKind};

use super::work::{Cost, Outcome, Parked, Residency, Work};

/// How long a chunk should take at most: other queues get their turn only between chunks.
const TURN: Duration = Duration::from_millis(2);
/// How long a chunk should take at least: a turn costs about a microsecond when threads contend for the lock.
const BRIEFEST: Duration = Duration::from_micros(20);
/// How much larger than the last one a chunk may be. The first blocks of a grid are often not typical.
const GROWTH: u64 = 16;
/// A chunk is at most this fraction of one thread's share of what is left.
const TAPER: u64 = 3;
/// How long work may go without a unit ending before it gets more resident units than it was promised.
const STUCK: Duration = Duration::from_millis(50);

pub struct Job {
    work: Arc<dyn Work>,
    cost: Cost,
    residency: Residency,
    threads: u64,
    /// The units that have never been handed out.
    fresh: Range<u64>,
    chunk: Chunk,
    /// Turns that have been taken and not reported.
    running: usize,
    polling: Option<Box<Polling>>,
    cancelled: bool,
}

/// How many units suit a turn, by the time that the last ones took.
#[derive(Clone, Copy)]
struct Chunk {
    least: u64,
    most: u64,
}

/// What a job needs once a unit has been parked.
struct Polling {
    parked: VecDeque<Parked>,
    /// The rests of chunks that were cut short, from start to end.
    returned: BTreeMap<u64, u64>,
    /// Turns that are resuming a unit.
    resuming: usize,
    /// Resumes in a row that ended in parking again.
    in_vain: usize,
    /// Units that may start before the next round.
    admissions: usize,
    limit: usize,
    last_progress: Instant,
}

/// One thread's next piece of a job.
pub struct Turn {
    work: Arc<dyn Work>,
    task: Task,
    timed: bool,
}

enum Task {
    Start(Range<u64>),
    Resume(Parked),
}

/// How a turn went.
pub struct Report {
    outcome: Outcome,
    /// The units that were to start and did not. `None` for a resumed unit.
    rest: Option<Range<u64>>,
    next_chunk: Option<Chunk>,
}

impl Job {
    pub fn new(work: Arc<dyn Work>, threads: u32) -> Self {
        let shape = work.shape();
        let (cost, residency, fresh) = (shape.cost, shape.residency, 0..shape.units);
        Self {
            work,
            cost,
            residency,
            threads: threads.into(),
            fresh,
            chunk: Chunk { least: 1, most: 1 },
            running: 0,
            polling: None,
            cancelled: false,
        }
    }

    pub fn has_turn(&self) -> bool {
        let has_polling_turn = |polling: &Polling| !polling.parked.is_empty() || !polling.returned.is_empty();
        !self.fresh.is_empty() || self.polling.as_deref().is_some_and(has_polling_turn)
    }

    pub fn is_polling(&self) -> bool {
        self.polling.is_some()
    }

    pub fn is_attended(&self) -> bool {
        self.running > 0
    }

    /// The job must have a turn.
    pub fn take_turn(&mut self) -> Turn {
        let task = match &mut self.polling {
            Some(polling) => polling.next(&mut self.fresh, self.running, self.threads, self.residency),
            None => {
                let left = self.fresh.end - self.fresh.start;
                // Later units may be far slower than those timed, so no thread gets more than half its share at once.
                let least = self.chunk.least.min(self.fresh.end / (2 * self.threads));
                let share = if self.threads == 1 { left } else { left.div_ceil(self.threads * TAPER).max(least) };
                Task::Start(split_front(&mut self.fresh, self.chunk.most.min(share).min(left)))
            }
        };
        self.running += 1;
        let timed = self.cost == Cost::Unknown && self.polling.is_none() && !self.fresh.is_empty();
        Turn { work: Arc::clone(&self.work), task, timed }
    }

    pub fn report(&mut self, report: Report) -> Result<(), Fault> {
        self.running -= 1;
        let parked = report.outcome?;
        self.chunk = report.next_chunk.unwrap_or(self.chunk);
        if !self.cancelled && (parked.is_some() || self.polling.is_some()) {
            let polling = self.polling.get_or_insert_with(|| Box::new(Polling::new(self.residency)));
            polling.report(parked, report.rest, self.running, self.residency);
        }
        Ok(())
    }

    /// Gives up all that has not run, and asks what is running to stop.
    pub fn cancel(&mut self) {
        self.work.cancel();
        (self.fresh, self.polling, self.cancelled) = (0..0, None, true);
    }
}

impl Polling {
    fn new(residency: Residency) -> Self {
        Self {
            parked: VecDeque::new(),
            returned: BTreeMap::new(),
            resuming: 0,
            in_vain: 0,
            admissions: 0,
            limit: residency.promised,
            last_progress: Instant::now(),
        }
    }

    fn next(&mut self, fresh: &mut Range<u64>, running: usize, threads: u64, residency: Residency) -> Task {
        let resident = running + self.parked.len();
        let is_due = resident < threads as usize || self.admissions > 0 || residency.cooperative;
        // A returned unit precedes some that are resident. They may be waiting for it, so no limit holds it back.
        let has_room = !self.returned.is_empty() || (!fresh.is_empty() && resident < self.limit);
        if !(is_due && has_room)
            && let Some(parked) = self.parked.pop_front()
        {
            self.resuming += 1;
            return Task::Resume(parked);
        }
        self.admissions = self.admissions.saturating_sub(1);
        let Some((start, end)) = self.returned.pop_first() else { return Task::Start(split_front(fresh, 1)) };
        self.give_back(start + 1..end);
        Task::Start(start..start + 1)
    }

    fn report(&mut self, parked: Option<Parked>, rest: Option<Range<u64>>, running: usize, residency: Residency) {
        let was_resumed = rest.is_none();
        self.resuming -= usize::from(was_resumed);
        self.give_back(rest.unwrap_or_default());
        let Some(parked) = parked else {
            (self.in_vain, self.last_progress) = (0, Instant::now());
            return;
        };
        self.parked.push_back(parked);
        self.in_vain += usize::from(was_resumed);
        let resident = running + self.parked.len();
        if self.in_vain >= resident && running == self.resuming {
            // Growing by a fraction keeps the rounds before a grid-wide barrier few.
            (self.in_vain, self.admissions) = (0, resident.div_ceil(4));
            if resident >= self.limit && self.last_progress.elapsed() > STUCK {
                (self.limit, self.last_progress) = (self.limit.saturating_mul(2).min(residency.most), Instant::now());
            }
        }
    }

    fn give_back(&mut self, units: Range<u64>) {
        if !units.is_empty() {
            self.returned.insert(units.start, units.end);
        }
    }
}

fn split_front(range: &mut Range<u64>, count: u64) -> Range<u64> {
    range.start += count;
    range.start - count..range.start
}

impl Turn {
    pub fn run(self) -> Report {
        let Self { work, task, timed } = self;
        match task {
            Task::Resume(parked) => Report { outcome: contain(|| work.resume(parked)), rest: None, next_chunk: None },
            Task::Start(mut units) => {
                let (count, started) = (units.end - units.start, timed.then(Instant::now));
                let outcome = contain(|| work.run(&mut units));
                let next_chunk = started.map(|started| {
                    let elapsed = started.elapsed();
                    let fitting = |time: Duration| (count as f64 * time.div_duration_f64(elapsed)) as u64;
                    Chunk { least: fitting(BRIEFEST), most: fitting(TURN).clamp(1, count.saturating_mul(GROWTH)) }
                });
                Report { outcome, rest: Some(units), next_chunk }
            }
        }
    }
}

/// A bug of ours must end the launch, not leave its waiters waiting.
fn contain(body: impl FnOnce() -> Outcome) -> Outcome {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Fault::new(FaultKind::LaunchFailed, "a bug in Understudy ended the launch")))
}

#[cfg(test)]
mod tests {
    use super::super::work::Shape;
    use super::*;

    struct Nothing;

    impl Work for Nothing {
        fn shape(&self) -> Shape {
            Shape { units: 1024, cost: Cost::Unknown, residency: Residency::UNLIMITED }
        }

        fn run(&self, _: &mut Range<u64>) -> Outcome {
            unreachable!("the test only takes turns")
        }
    }

    fn sizes(chunk: Chunk) -> Vec<u64> {
        let mut job = Job { chunk, ..Job::new(Arc::new(Nothing), 2) };
        let size = |turn: Turn| if let Task::Start(units) = turn.task { units.end - units.start } else { 0 };
        std::iter::from_fn(|| job.has_turn().then(|| size(job.take_turn()))).collect()
    }

    #[test]
    fn chunks_shrink_towards_the_end_unless_units_are_brief() {
        let slow = sizes(Chunk { least: 0, most: 1024 });
        assert_eq!((slow[0], slow[slow.len() - 1], slow.iter().sum()), (171, 1, 1024));
        assert_eq!(sizes(Chunk { least: 1024, most: 1024 }), [256; 4]);
    }
}
