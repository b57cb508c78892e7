//! The order of things: which queues have work, what is at the head of each, and whose turn is next.
//!
//! This is plain data behind the pool's one lock, and no thread ever waits in it. A queue has a line here only while
//! it has unfinished steps, so idle queues cost nothing.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;
use understudy_backend::{Fault, HostFunction};

use super::job::{Job, Report, Turn};
use crate::shuffle;

/// How far a queue has come. It is written under the pool's lock and may be read without it.
pub struct Progress {
    submitted: AtomicU64,
    finished: AtomicU64,
    /// How far back a turn puts the queue. Urgent queues have short strides and so more turns, but none starves: an
    /// urgent kernel may be polling for a lesser one.
    stride: u64,
}

impl Progress {
    pub fn new(stride: u64) -> Arc<Self> {
        Arc::new(Self { submitted: AtomicU64::new(0), finished: AtomicU64::new(0), stride })
    }

    pub fn is_idle(&self) -> bool {
        let submitted = self.submitted.load(Ordering::Acquire);
        self.finished.load(Ordering::Acquire) >= submitted
    }

    /// The point after all that has been submitted.
    pub fn mark(self: &Arc<Self>) -> Mark {
        Mark { queue: Arc::clone(self), steps: self.submitted.load(Ordering::Acquire) }
    }
}

/// A point in a queue.
#[derive(Clone)]
pub struct Mark {
    queue: Arc<Progress>,
    steps: u64,
}

impl Mark {
    pub fn is_reached(&self) -> bool {
        self.queue.finished.load(Ordering::Acquire) >= self.steps
    }
}

pub enum Step {
    Job(Job),
    Wait(Mark),
    /// Waits for something that nobody announces, so it has to be asked again and again.
    Until(Box<dyn Fn() -> bool + Send>),
    Stamp(Arc<OnceLock<Instant>>),
    /// `None` once the function has been handed to its thread.
    Host(Option<HostFunction>),
}

struct Line {
    queue: Arc<Progress>,
    /// Never empty between calls.
    steps: VecDeque<Step>,
    /// The line with the lowest has the next turn.
    pass: u64,
    /// The earliest point that a sleeping thread waits for.
    wake_at: u64,
}

impl Line {
    fn offers_turn(&self, crowd: Crowd) -> bool {
        matches!(self.steps.front(), Some(Step::Job(job)) if job.has_turn() && (crowd == Crowd::Room || !job.is_attended()))
    }
}

/// Whether as many threads are in a turn as the user allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Crowd {
    Room,
    /// Only a job that nobody attends may be taken. Those in a turn may be waiting threads, which serve no other queue.
    Full,
}

/// Names a line while one of its steps is being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LineId(usize);

#[derive(Default)]
pub struct Lines {
    /// A line keeps its place for as long as it lives.
    lines: Vec<Option<Line>>,
    /// The pass of the latest turn, at which a new line joins.
    now: u64,
    /// The first fault. From then on steps end without running. It is set before the step that raised it ends.
    pub fault: Arc<OnceLock<Fault>>,
    /// Host functions whose time has come, for their thread to take.
    pub host_calls: VecDeque<(LineId, HostFunction)>,
    /// Set when a point that a sleeping thread waits for has been reached.
    pub should_wake_waiters: bool,
    /// Counts the steps that have ended.
    pub ended: u64,
    /// Under `--schedule`, what decides the next draw.
    pub seed: Option<u64>,
}

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Returns whether the step is at the head of its queue. If not, nothing else has changed.
    pub fn push(&mut self, queue: &Arc<Progress>, step: Step) -> bool {
        queue.submitted.store(queue.submitted.load(Ordering::Relaxed) + 1, Ordering::Release);
        if let Some(id) = self.find(queue) {
            self.line(id).steps.push_back(step);
            return false;
        }
        let pass = self.draw().unwrap_or(self.now);
        let line = Line { queue: Arc::clone(queue), steps: [step].into(), pass, wake_at: u64::MAX };
        match self.lines.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(line),
            None => self.lines.push(Some(line)),
        }
        self.settle();
        true
    }

    /// Whether some queue goes on only if [`Lines::settle`] is called from time to time.
    pub fn needs_polling(&self) -> bool {
        self.live().any(|(_, line)| matches!(line.steps.front(), Some(Step::Until(_))))
    }

    /// The line whose turn is next.
    pub fn next(&self, crowd: Crowd) -> Option<LineId> {
        self.live().filter(|(_, line)| line.offers_turn(crowd)).min_by_key(|(_, line)| line.pass).map(|(id, _)| id)
    }

    /// The line that `mark` cannot be reached without, if it offers a turn.
    pub fn needed_for(&self, mark: &Mark, crowd: Crowd) -> Option<LineId> {
        let mut mark = mark;
        // A wait is only ever for steps that were submitted before it, so this ends.
        loop {
            let id = self.find(&mark.queue).filter(|_| !mark.is_reached())?;
            let line = self.lines[id.0].as_ref()?;
            match line.steps.front()? {
                Step::Wait(earlier) => mark = earlier,
                _ => return line.offers_turn(crowd).then_some(id),
            }
        }
    }

    pub fn take_turn(&mut self, id: LineId) -> Turn {
        // A line that was held up has no claim to the turns that it missed.
        self.now = self.now.max(self.line(id).pass);
        let now = self.now;
        // How many turns a job takes depends on time, so under a seed it takes them all in a row unless it polls.
        let drawn = self.seed.and_then(|_| if self.job(id).is_polling() { self.draw() } else { Some(now) });
        let line = self.line(id);
        line.pass = drawn.unwrap_or(now + line.queue.stride);
        self.job(id).take_turn()
    }

    /// Under a seed, a pass that puts a line somewhere among the others.
    #[inline]
    fn draw(&mut self) -> Option<u64> {
        let seed = self.seed.as_mut()?;
        *seed = shuffle::mix(*seed, 0);
        Some(self.now + 1 + (*seed >> 48))
    }

    pub fn report(&mut self, id: LineId, report: Report) {
        if let Err(fault) = self.job(id).report(report) {
            self.fault.get_or_init(|| fault);
        }
        self.settle();
    }

    pub fn host_call_returned(&mut self, id: LineId) {
        self.end_step(id);
        self.settle();
    }

    /// Asks for `should_wake_waiters` to be set when `mark` is reached.
    pub fn wake_at(&mut self, mark: &Mark) {
        if let Some(id) = self.find(&mark.queue) {
            let line = self.line(id);
            line.wake_at = line.wake_at.min(mark.steps);
        }
    }

    /// Ends every step at the head of a line that needs nothing more, until none is left.
    pub fn settle(&mut self) {
        let mut again = true;
        while std::mem::take(&mut again) {
            let ids: SmallVec<[LineId; 8]> = self.live().map(|(id, _)| id).collect();
            for id in ids {
                while self.head_is_over(id) {
                    self.end_step(id);
                    again = true;
                }
            }
        }
        while self.lines.pop_if(|place| place.is_none()).is_some() {}
    }

    fn head_is_over(&mut self, id: LineId) -> bool {
        let has_faulted = self.fault.get().is_some();
        let Some(head) = self.lines[id.0].as_mut().and_then(|line| line.steps.front_mut()) else { return false };
        match head {
            Step::Job(job) => {
                if has_faulted {
                    job.cancel();
                }
                !job.has_turn() && !job.is_attended()
            }
            Step::Wait(mark) => mark.is_reached(),
            Step::Until(holds) => has_faulted || holds(),
            Step::Stamp(time) => {
                time.get_or_init(Instant::now);
                true
            }
            Step::Host(function) => {
                self.host_calls.extend(function.take().map(|function| (id, function)));
                false
            }
        }
    }

    fn end_step(&mut self, id: LineId) {
        self.ended += 1;
        let drawn = self.draw();
        let line = self.line(id);
        line.pass = drawn.unwrap_or(line.pass);
        line.steps.pop_front();
        let finished = line.queue.finished.load(Ordering::Relaxed) + 1;
        line.queue.finished.store(finished, Ordering::Release);
        let is_over = line.steps.is_empty();
        if finished >= line.wake_at {
            line.wake_at = u64::MAX;
            self.should_wake_waiters = true;
        }
        if is_over {
            self.lines[id.0] = None;
        }
    }

    fn live(&self) -> impl Iterator<Item = (LineId, &Line)> {
        self.lines.iter().enumerate().filter_map(|(index, line)| Some((LineId(index), line.as_ref()?)))
    }

    fn find(&self, queue: &Arc<Progress>) -> Option<LineId> {
        self.live().find(|(_, line)| Arc::ptr_eq(&line.queue, queue)).map(|(id, _)| id)
    }

    fn line(&mut self, id: LineId) -> &mut Line {
        self.lines[id.0].as_mut().expect("a line lives while one of its steps runs")
    }

    fn job(&mut self, id: LineId) -> &mut Job {
        match self.line(id).steps.front_mut() {
            Some(Step::Job(job)) => job,
            _ => unreachable!("a job stays at the head of its line while it has turns"),
        }
    }
}
