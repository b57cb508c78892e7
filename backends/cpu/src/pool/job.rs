//! Cuts one piece of work into time slices, for any number of threads.
//!
//! Units start in index order. They go out in chunks that grow while they prove short, so that tiny blocks are cheap.
//! The chunks shrink towards the end, so that all threads finish together (guided self-scheduling), but never so far
//! that taking one costs more than running it.
//!
//! Once a unit has been parked, units depend on one another and go out singly. Parked ones are resumed in rotation.
//! Each holds memory and slows the rotation, so more are started only after a whole round in which none ended.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use understudy_backend::{Fault, FaultKind};

use super::work::{ParkedUnit, Residency, UnitCost, Work, WorkResult};

/// How long a chunk should take at most: other queues get a slice only between chunks.
const LONGEST_SLICE: Duration = Duration::from_millis(2);
/// How long a chunk should take at least: taking one costs about a microsecond when threads contend for the lock.
const SHORTEST_SLICE: Duration = Duration::from_micros(20);
/// How many times larger than the last one a chunk may be. The first blocks of a grid are often not typical.
const GROWTH: u64 = 16;
/// A chunk is at most one thread's share of what is left, divided by this.
const TAPER: u64 = 3;
/// A round in which no unit ended admits the number of resident ones, divided by this. Growing by a fraction keeps the
/// rounds before a grid-wide barrier few.
const ADMISSION_DIVISOR: usize = 4;

pub struct Job {
    work: Arc<dyn Work>,
    cost: UnitCost,
    residency: Residency,
    threads: u64,
    /// The units that have never been handed out.
    fresh: Range<u64>,
    chunk: ChunkSize,
    /// Slices that have been taken and have not ended.
    running: usize,
    rotation: Option<Box<Rotation>>,
    is_cancelled: bool,
}

/// How many units suit a slice, by the time that the last ones took.
#[derive(Clone, Copy)]
struct ChunkSize {
    least: u64,
    most: u64,
}

/// What a job needs once a unit has been parked.
#[derive(Default)]
struct Rotation {
    parked: VecDeque<ParkedUnit>,
    /// The units that did not start in chunks that were cut short, from start to end.
    returned: BTreeMap<u64, u64>,
    /// Slices that are resuming a unit.
    resuming: usize,
    /// Resumes in a row that ended in parking again.
    fruitless_resumes: usize,
    /// Units that may start before the next round.
    admissions: usize,
}

/// One thread's next piece of a job.
pub struct TimeSlice {
    work: Arc<dyn Work>,
    task: SliceTask,
    /// Whether its duration is to size the next chunks.
    is_timed: bool,
}

enum SliceTask {
    Start(Range<u64>),
    Resume(ParkedUnit),
}

/// How a slice went.
pub struct SliceReport {
    result: WorkResult,
    /// The units that were to start and did not. `None` for a resumed unit.
    unstarted: Option<Range<u64>>,
    next_chunk: Option<ChunkSize>,
}

impl Job {
    pub fn new(work: Arc<dyn Work>, threads: u32) -> Self {
        let info = work.info();
        Self {
            work,
            cost: info.cost,
            residency: info.residency,
            threads: threads.into(),
            fresh: 0..info.units,
            chunk: ChunkSize { least: 1, most: 1 },
            running: 0,
            rotation: None,
            is_cancelled: false,
        }
    }

    pub fn has_slice(&self) -> bool {
        let has_units = |rotation: &Rotation| !rotation.parked.is_empty() || !rotation.returned.is_empty();
        !self.fresh.is_empty() || self.rotation.as_deref().is_some_and(has_units)
    }

    /// Whether a unit has been parked.
    pub fn is_polling(&self) -> bool {
        self.rotation.is_some()
    }

    /// Whether a thread is in one of its slices.
    pub fn is_running(&self) -> bool {
        self.running > 0
    }

    /// The job must have a slice.
    pub fn take_slice(&mut self) -> TimeSlice {
        let task = match &mut self.rotation {
            Some(rotation) => rotation.next(&mut self.fresh, self.running, self.threads, self.residency),
            None => {
                let units = self.next_chunk_units();
                SliceTask::Start(split_front(&mut self.fresh, units))
            }
        };
        self.running += 1;
        let is_timed = self.cost == UnitCost::Unknown && self.rotation.is_none() && !self.fresh.is_empty();
        TimeSlice { work: Arc::clone(&self.work), task, is_timed }
    }

    fn next_chunk_units(&self) -> u64 {
        let left = self.fresh.end - self.fresh.start;
        // Later units may be far slower than those timed, so no thread gets more than half its share at once.
        let least = self.chunk.least.min(self.fresh.end / (2 * self.threads));
        let share = if self.threads == 1 { left } else { left.div_ceil(self.threads * TAPER).max(least) };
        self.chunk.most.min(share).min(left)
    }

    pub fn end_slice(&mut self, report: SliceReport) -> Result<(), Fault> {
        self.running -= 1;
        let parked = report.result?;
        if let Some(chunk) = report.next_chunk {
            self.chunk = chunk;
        }
        if !self.is_cancelled && (parked.is_some() || self.rotation.is_some()) {
            let rotation = self.rotation.get_or_insert_default();
            rotation.end_slice(parked, report.unstarted, self.running);
        }
        Ok(())
    }

    /// Gives up all that has not run, and asks what is running to stop.
    pub fn cancel(&mut self) {
        self.work.cancel();
        self.fresh = 0..0;
        self.rotation = None;
        self.is_cancelled = true;
    }
}

impl Rotation {
    fn next(&mut self, fresh: &mut Range<u64>, running: usize, threads: u64, residency: Residency) -> SliceTask {
        let resident = running + self.parked.len();
        let wants_another = resident < threads as usize || self.admissions > 0 || residency.cooperative;
        // A returned unit precedes some that are resident. They may be waiting for it, so no limit holds it back.
        let has_room = !self.returned.is_empty() || (!fresh.is_empty() && resident < residency.limit);
        if !(wants_another && has_room)
            && let Some(parked) = self.parked.pop_front()
        {
            self.resuming += 1;
            return SliceTask::Resume(parked);
        }
        self.admissions = self.admissions.saturating_sub(1);
        let Some((start, end)) = self.returned.pop_first() else { return SliceTask::Start(split_front(fresh, 1)) };
        self.give_back(start + 1..end);
        SliceTask::Start(start..start + 1)
    }

    fn end_slice(&mut self, parked: Option<ParkedUnit>, unstarted: Option<Range<u64>>, running: usize) {
        let was_resumed = unstarted.is_none();
        match unstarted {
            Some(units) => self.give_back(units),
            None => self.resuming -= 1,
        }
        let Some(parked) = parked else {
            self.fruitless_resumes = 0;
            return;
        };
        self.parked.push_back(parked);
        self.fruitless_resumes += usize::from(was_resumed);
        let resident = running + self.parked.len();
        let is_fruitless_round = self.fruitless_resumes >= resident && running == self.resuming;
        if is_fruitless_round {
            self.fruitless_resumes = 0;
            self.admissions = resident.div_ceil(ADMISSION_DIVISOR);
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

impl TimeSlice {
    pub fn run(self) -> SliceReport {
        let Self { work, task, is_timed } = self;
        match task {
            SliceTask::Resume(parked) => {
                // SAFETY: a job keeps only the units that its own work has parked.
                let result = catch_panic(|| unsafe { work.resume(parked) });
                SliceReport { result, unstarted: None, next_chunk: None }
            }
            SliceTask::Start(mut units) => {
                let count = units.end - units.start;
                let started = is_timed.then(Instant::now);
                let result = catch_panic(|| work.run(&mut units));
                let next_chunk = started.map(|started| ChunkSize::after(count, started.elapsed()));
                SliceReport { result, unstarted: Some(units), next_chunk }
            }
        }
    }
}

impl ChunkSize {
    /// What suits units of which `count` have taken `elapsed`.
    fn after(count: u64, elapsed: Duration) -> ChunkSize {
        let units_in = |time: Duration| (count as f64 * time.div_duration_f64(elapsed)) as u64;
        ChunkSize {
            least: units_in(SHORTEST_SLICE),
            most: units_in(LONGEST_SLICE).clamp(1, count.saturating_mul(GROWTH)),
        }
    }
}

/// A bug of ours must end the launch, not leave its waiters waiting.
fn catch_panic(body: impl FnOnce() -> WorkResult) -> WorkResult {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(Fault::new(FaultKind::LaunchFailed, "a bug in Understudy ended the launch")))
}

#[cfg(test)]
mod tests {
    use super::super::work::WorkInfo;
    use super::*;

    struct Nothing;

    impl Work for Nothing {
        fn info(&self) -> WorkInfo {
            WorkInfo { units: 1024, cost: UnitCost::Unknown, residency: Residency::UNLIMITED }
        }

        fn run(&self, _: &mut Range<u64>) -> WorkResult {
            unreachable!("the test only takes slices")
        }
    }

    fn sizes(chunk: ChunkSize) -> Vec<u64> {
        let mut job = Job { chunk, ..Job::new(Arc::new(Nothing), 2) };
        let size =
            |slice: TimeSlice| if let SliceTask::Start(units) = slice.task { units.end - units.start } else { 0 };
        std::iter::from_fn(|| job.has_slice().then(|| size(job.take_slice()))).collect()
    }

    #[test]
    fn chunks_shrink_towards_the_end_unless_units_are_brief() {
        let slow = sizes(ChunkSize { least: 0, most: 1024 });
        assert_eq!((slow[0], slow[slow.len() - 1], slow.iter().sum()), (171, 1, 1024));
        assert_eq!(sizes(ChunkSize { least: 1024, most: 1024 }), [256; 4]);
    }
}
