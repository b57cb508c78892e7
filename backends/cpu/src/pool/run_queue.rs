//! The run queue: which queues have work, what is at the head of each, and which gets the next time slice.
//!
//! This is plain data behind the pool's one lock, and no thread ever waits in it. A queue is here only while it has
//! unfinished items, so idle queues cost nothing.
//!
//! Slices are shared out by stride scheduling (Waldspurger and Weihl). Each queue has a virtual time; the one with the
//! least gets the next slice, which adds its stride. With the strides 1 for A and 2 for B:
//!
//! ```text
//! slice for       A  B  A  A  B  A  A  B
//! A's time     0  1  1  2  3  3  4  5  5
//! B's time     0  0  2  2  2  4  4  4  6
//! ```
//!
//! So A gets two slices in three, but B never starves, which matters because A's kernel may be polling for B's. A queue
//! that joins, or that has been blocked, starts from the time of the latest slice, and so cannot make up for lost ones.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;
use understudy_backend::{Fault, HostFunction};

use super::job::{Job, SliceReport, TimeSlice};
use super::timeline::{FenceValue, Timeline};
use crate::shuffle;

/// Under `--schedule`, a random virtual time lies within this many bits of the present.
const RANDOM_TIME_BITS: u32 = 16;

pub enum QueueItem {
    /// Anything that takes time. It runs with the pool's lock released.
    Job(Job),
    Wait(FenceValue),
    /// Waits for something that nobody announces, by asking again and again. The function is called under the pool's
    /// lock, so it may do no more than read or write a word.
    Poll(Box<dyn Fn() -> bool + Send>),
    Timestamp(Arc<OnceLock<Instant>>),
    /// `None` once the function has been handed to its thread.
    Host(Option<HostFunction>),
}

/// A queue that has unfinished items.
struct ActiveQueue {
    timeline: Arc<Timeline>,
    /// Never empty between calls.
    items: VecDeque<QueueItem>,
    virtual_time: u64,
    /// The least fence value that a sleeping thread waits for.
    wake_at: u64,
}

impl ActiveQueue {
    fn offers_slice(&self, load: PoolLoad) -> bool {
        match self.items.front() {
            Some(QueueItem::Job(job)) => job.has_slice() && (load == PoolLoad::Spare || !job.is_running()),
            _ => false,
        }
    }
}

/// Whether as many threads are in a time slice as the user allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PoolLoad {
    Spare,
    /// Only a job that no thread is running may be taken. Those in a slice may be waiting threads of the program's,
    /// which serve no other queue.
    Saturated,
}

/// Names an active queue while one of its items is being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct QueueId(usize);

#[derive(Default)]
pub struct RunQueue {
    /// A queue keeps its index for as long as it is active.
    queues: Vec<Option<ActiveQueue>>,
    /// The virtual time of the latest slice.
    now: u64,
    /// The first fault. From then on items end without running. It is set before the item that raised it ends.
    pub fault: Arc<OnceLock<Fault>>,
    /// Host functions whose time has come, for their thread to take.
    pub host_calls: VecDeque<(QueueId, HostFunction)>,
    /// Set when a fence value that a sleeping thread waits for has been reached.
    pub should_wake_waiters: bool,
    /// Counts the items that have ended.
    pub ended: u64,
    /// Under `--schedule`, what decides the next random virtual time.
    seed: Option<u64>,
}

impl RunQueue {
    pub fn new(seed: Option<u64>) -> RunQueue {
        RunQueue { seed, ..RunQueue::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// Returns whether the item is at the head of its queue. If not, nothing else has changed.
    pub fn push(&mut self, timeline: &Arc<Timeline>, item: QueueItem) -> bool {
        timeline.count_submitted();
        if let Some(id) = self.find(timeline) {
            self.queue(id).items.push_back(item);
            return false;
        }
        let virtual_time = self.random_time().unwrap_or(self.now);
        let queue =
            ActiveQueue { timeline: Arc::clone(timeline), items: [item].into(), virtual_time, wake_at: u64::MAX };
        match self.queues.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(queue),
            None => self.queues.push(Some(queue)),
        }
        self.retire_finished();
        true
    }

    /// Whether some queue goes on only if [`RunQueue::retire_finished`] is called from time to time.
    pub fn needs_polling(&self) -> bool {
        self.active().any(|(_, queue)| matches!(queue.items.front(), Some(QueueItem::Poll(_))))
    }

    /// The queue that gets the next slice.
    pub fn next(&self, load: PoolLoad) -> Option<QueueId> {
        let offering = self.active().filter(|(_, queue)| queue.offers_slice(load));
        offering.min_by_key(|(_, queue)| queue.virtual_time).map(|(id, _)| id)
    }

    /// The queue that `fence` cannot be reached without, if it offers a slice.
    pub fn needed_for<'a>(&'a self, mut fence: &'a FenceValue, load: PoolLoad) -> Option<QueueId> {
        // A wait is only ever for items that were submitted before it, so this ends.
        while !fence.is_reached() {
            let id = self.find(&fence.timeline)?;
            let queue = self.queues[id.0].as_ref()?;
            match queue.items.front()? {
                QueueItem::Wait(earlier) => fence = earlier,
                _ => return queue.offers_slice(load).then_some(id),
            }
        }
        None
    }

    /// The queue must offer one.
    pub fn take_slice(&mut self, id: QueueId) -> TimeSlice {
        let now = self.now.max(self.queue(id).virtual_time);
        self.now = now;
        let virtual_time = if self.seed.is_none() {
            now + self.queue(id).timeline.stride
        } else if self.job(id).is_polling() {
            self.random_time().unwrap_or(now)
        } else {
            // How many slices a job takes depends on timing, so under a seed it takes them all in a row.
            now
        };
        self.queue(id).virtual_time = virtual_time;
        self.job(id).take_slice()
    }

    /// Under a seed, a virtual time that puts a queue somewhere among the others.
    #[inline]
    fn random_time(&mut self) -> Option<u64> {
        let seed = self.seed.as_mut()?;
        *seed = shuffle::mix(*seed, 0);
        Some(self.now + 1 + (*seed >> (u64::BITS - RANDOM_TIME_BITS)))
    }

    pub fn end_slice(&mut self, id: QueueId, report: SliceReport) {
        if let Err(fault) = self.job(id).end_slice(report) {
            self.fault.get_or_init(|| fault);
        }
        self.retire_finished();
    }

    pub fn host_call_returned(&mut self, id: QueueId) {
        self.retire_head(id);
        self.retire_finished();
    }

    /// Asks for `should_wake_waiters` to be set when `fence` is reached.
    pub fn wake_at(&mut self, fence: &FenceValue) {
        if let Some(id) = self.find(&fence.timeline) {
            let queue = self.queue(id);
            queue.wake_at = queue.wake_at.min(fence.items);
        }
    }

    /// Ends every item at the head of a queue that needs nothing more, until none is left.
    pub fn retire_finished(&mut self) {
        let mut any_retired = true;
        while any_retired {
            any_retired = false;
            let ids: SmallVec<[QueueId; 8]> = self.active().map(|(id, _)| id).collect();
            for id in ids {
                while self.advance_head(id) {
                    self.retire_head(id);
                    any_retired = true;
                }
            }
        }
        while self.queues.pop_if(|slot| slot.is_none()).is_some() {}
    }

    /// Does what can be done at once for a queue's first item. Gives whether it has finished.
    fn advance_head(&mut self, id: QueueId) -> bool {
        let has_faulted = self.fault.get().is_some();
        let Some(head) = self.queues[id.0].as_mut().and_then(|queue| queue.items.front_mut()) else { return false };
        match head {
            QueueItem::Job(job) => {
                if has_faulted {
                    job.cancel();
                }
                !job.has_slice() && !job.is_running()
            }
            QueueItem::Wait(fence) => fence.is_reached(),
            QueueItem::Poll(is_done) => has_faulted || is_done(),
            QueueItem::Timestamp(time) => {
                time.get_or_init(Instant::now);
                true
            }
            QueueItem::Host(function) => {
                if let Some(function) = function.take() {
                    self.host_calls.push_back((id, function));
                }
                false
            }
        }
    }

    fn retire_head(&mut self, id: QueueId) {
        self.ended += 1;
        if let Some(time) = self.random_time() {
            self.queue(id).virtual_time = time;
        }
        let queue = self.queue(id);
        queue.items.pop_front();
        let is_idle = queue.items.is_empty();
        if queue.timeline.count_finished() >= queue.wake_at {
            queue.wake_at = u64::MAX;
            self.should_wake_waiters = true;
        }
        if is_idle {
            self.queues[id.0] = None;
        }
    }

    fn active(&self) -> impl Iterator<Item = (QueueId, &ActiveQueue)> {
        self.queues.iter().enumerate().filter_map(|(index, queue)| Some((QueueId(index), queue.as_ref()?)))
    }

    fn find(&self, timeline: &Arc<Timeline>) -> Option<QueueId> {
        self.active().find(|(_, queue)| Arc::ptr_eq(&queue.timeline, timeline)).map(|(id, _)| id)
    }

    fn queue(&mut self, id: QueueId) -> &mut ActiveQueue {
        self.queues[id.0].as_mut().expect("a queue is active while one of its items runs")
    }

    fn job(&mut self, id: QueueId) -> &mut Job {
        match self.queue(id).items.front_mut() {
            Some(QueueItem::Job(job)) => job,
            _ => unreachable!("a job stays at the head of its queue while it has slices"),
        }
    }
}
