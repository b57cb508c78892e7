//! The happens-before order of the work in streams, kept as vector clocks.
//!
//! It follows what the program has asked for, not what happened to run first. Operations are numbered as they are
//! submitted. Each queue has a clock, and so has the host: all of its threads share one, since we cannot see how they wait
//! for each other. An operation joins the host's clock into its queue's, a wait for an event joins the event's, and a
//! synchronisation joins a queue's or an event's into the host's.
//!
//! ```text
//!                                      clock of the operation
//! 1  launch a in stream S              {S: 1}
//!    record event e in S               {S: 1}
//! 2  launch b in S                     {S: 2}
//!    stream T waits for e
//! 3  launch c in T                     {S: 1, T: 3}    follows a, and is concurrent with b
//!    synchronize the device            the host's clock becomes {floor: 3}
//! 4  launch d in T                     {floor: 3, T: 4}
//! ```
//!
//! If `b` and `c` touch the same byte and one of them writes, that is a `stream-race`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use understudy_options::message::say_once;

use crate::kernel::{LaunchInfo, ThreadLocation};
use crate::shadow::{AccessKind, Epoch};
use crate::stack::Stack;

/// How many launches that the host has not waited for are remembered. Older ones race with nothing.
const MAX_RECENT_LAUNCHES: usize = 4096;

/// A set of operations that is closed under happens-before.
#[derive(Clone, Default)]
pub struct VectorClock {
    /// It has all operations with numbers up to this. That keeps it small, however many queues there have been.
    floor: u64,
    /// For each queue, the number of the last operation that it has, if that is above the floor.
    latest: FxHashMap<u64, u64>,
    /// It follows a wait for a value or a host function, which may have waited for anything.
    pub(crate) has_unknown_order: bool,
}

impl VectorClock {
    fn has(&self, queue: u64, number: u64) -> bool {
        number <= self.floor || self.latest.get(&queue).is_some_and(|&latest| number <= latest)
    }

    pub(crate) fn covers(&self, operation: &StreamOp) -> bool {
        self.has(operation.queue, operation.number)
    }

    pub(crate) fn join(&mut self, other: &VectorClock) {
        for (&queue, &number) in &other.latest {
            let latest = self.latest.entry(queue).or_default();
            *latest = number.max(*latest);
        }
        let floor = self.floor.max(other.floor);
        self.floor = floor;
        self.latest.retain(|_, number| *number > floor);
    }
}

/// A launch, memcpy, memset or other command, at its place in the order.
pub struct StreamOp {
    queue: u64,
    /// In the order of submission, from 1.
    pub number: u64,
    /// Itself, and all that happens before it.
    pub clock: VectorClock,
    /// The serial numbers of a launch's blocks, which are unique in the process. It is empty if they have run out.
    pub blocks: Range<u32>,
    /// Every block with a lower serial number happens before it, so one comparison clears most earlier accesses.
    pub ordered_below: u32,
    pub stack: Stack,
    /// Set when an instrumented kernel starts.
    pub launch: OnceLock<LaunchInfo>,
    /// Whether it has run a fence, after which it may have synchronised with any other through memory.
    pub has_fenced: AtomicBool,
}

impl StreamOp {
    /// Whether it is known that nothing orders the two.
    pub fn is_concurrent_with(&self, other: &StreamOp) -> bool {
        self.queue != other.queue && !self.may_be_ordered_with(other) && !other.may_be_ordered_with(self)
    }

    fn may_be_ordered_with(&self, other: &StreamOp) -> bool {
        self.clock.has_unknown_order || self.clock.covers(other) || self.has_fenced.load(Ordering::Relaxed)
    }

    /// The thread and the line that made an access of this launch.
    pub fn locate_access(&self, epoch: Epoch) -> Option<ThreadLocation<'_>> {
        let launch = self.launch.get()?;
        let line = epoch.element().and_then(|element| launch.kernel.metadata.element_lines.get(element).copied());
        let block = (epoch.block - self.blocks.start).into();
        Some(ThreadLocation { launch, block, thread: Some(epoch.thread()), line: line.unwrap_or(0) })
    }

    /// The note for an access of this launch that is the other side of a race.
    pub fn describe_access(&self, epoch: Epoch, is_write: bool) -> String {
        let access = match epoch.kind() {
            AccessKind::Plain if !is_write => "a read",
            AccessKind::Plain | AccessKind::SameValue => "a write",
            AccessKind::Accumulate | AccessKind::Flag => "an atomic or volatile write",
        };
        let location = self.locate_access(epoch).map(|location| location.to_string());
        format!("the other access is {access} at {}", location.unwrap_or_default())
    }
}

#[derive(Default)]
pub struct StreamOrder {
    submissions: Mutex<Submissions>,
    /// In the order of their blocks' serial numbers.
    recent_launches: RwLock<VecDeque<Arc<StreamOp>>>,
}

#[derive(Default)]
struct Submissions {
    /// What the host has waited for.
    host: VectorClock,
    /// The number of the last operation of each queue, unless the host has waited for it.
    unawaited: FxHashMap<u64, u64>,
    last_number: u64,
    last_block: u32,
    /// What `last_block` was when the host had last waited for everything.
    last_awaited_block: u32,
}

impl Submissions {
    /// Hands out the serial numbers for so many blocks.
    fn number_blocks(&mut self, count: u64) -> Range<u32> {
        let first = self.last_block + 1;
        let end = u32::try_from(u64::from(first) + count).unwrap_or_else(|_| {
            say_once("a launch is not checked for races, since the process would have run over 2^32 blocks");
            first
        });
        self.last_block = end - 1;
        first..end
    }
}

impl StreamOrder {
    /// Adds an operation to a queue, and advances `clock`, which is that queue's. Only a launch has blocks.
    pub fn submit(&self, queue: u64, clock: &mut VectorClock, block_count: u64) -> Arc<StreamOp> {
        let stack = Stack::capture();
        let mut submissions = self.submissions.lock();
        submissions.last_number += 1;
        let number = submissions.last_number;
        clock.join(&submissions.host);
        clock.latest.insert(queue, number);
        submissions.unawaited.insert(queue, number);

        let blocks = submissions.number_blocks(block_count);
        let follows_all = submissions.unawaited.iter().all(|(&queue, &number)| clock.has(queue, number));
        let ordered_below = if follows_all { blocks.start } else { submissions.last_awaited_block + 1 };
        let operation = Arc::new(StreamOp {
            queue,
            number,
            clock: clock.clone(),
            blocks,
            ordered_below,
            stack,
            launch: OnceLock::new(),
            has_fenced: AtomicBool::new(false),
        });
        if !operation.blocks.is_empty() {
            let mut recent = self.recent_launches.write();
            recent.push_back(Arc::clone(&operation));
            if recent.len() > MAX_RECENT_LAUNCHES {
                recent.pop_front();
            }
        }
        operation
    }

    /// Makes `clock` cover what the host has waited for.
    pub fn join_host_into(&self, clock: &mut VectorClock) {
        clock.join(&self.submissions.lock().host);
    }

    /// Records that the host has waited for all that `clock` covers.
    pub fn host_waited_for(&self, clock: &VectorClock) {
        let submissions = &mut *self.submissions.lock();
        submissions.host.join(clock);
        submissions.unawaited.retain(|&queue, &mut number| !submissions.host.has(queue, number));
        if submissions.unawaited.is_empty() {
            submissions.host = VectorClock { floor: submissions.last_number, ..VectorClock::default() };
            submissions.last_awaited_block = submissions.last_block;
            self.recent_launches.write().clear();
        }
    }

    pub fn host_covers(&self, clock: &VectorClock) -> bool {
        let submissions = self.submissions.lock();
        clock.latest.iter().all(|(&queue, &number)| submissions.host.has(queue, number))
    }

    /// No operation up to this number can race with any other any more.
    pub fn floor(&self) -> u64 {
        self.submissions.lock().host.floor
    }

    pub fn next_number(&self) -> u64 {
        self.submissions.lock().last_number + 1
    }

    /// The launch that has the block with this serial number, if it is remembered.
    pub fn launch_of(&self, block: u32) -> Option<Arc<StreamOp>> {
        let recent = self.recent_launches.read();
        let launch = recent.get(recent.partition_point(|launch| launch.blocks.end <= block))?;
        launch.blocks.contains(&block).then(|| Arc::clone(launch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_orders_only_the_work_before_it() {
        let order = StreamOrder::default();
        let mut clock_s = VectorClock::default();
        let mut clock_t = VectorClock::default();
        let a = order.submit(0, &mut clock_s, 1);
        let event = clock_s.clone();
        let b = order.submit(0, &mut clock_s, 1);
        clock_t.join(&event);
        let c = order.submit(1, &mut clock_t, 1);
        assert!(!c.is_concurrent_with(&a));
        assert!(c.is_concurrent_with(&b));

        order.host_waited_for(&clock_s);
        order.host_waited_for(&clock_t);
        assert_eq!(order.floor(), 3);
        assert!(!order.submit(1, &mut clock_t, 1).is_concurrent_with(&b));
    }
}
