//! Which work comes before which, by what the program has asked for and not by what happened to run first.
//!
//! Each queue has a vector clock, and so has the host. All of the host's threads share theirs, since we cannot see how
//! they wait for each other.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use understudy_options::message::say_once;

use crate::shadow::{Stamp, Strength};
use crate::stack::Stack;
use crate::{Finding, Program, Rule};

/// How many launches that the host has not waited for are remembered. Older ones race with nothing.
const MOST_RECENT: usize = 4096;

/// A set of operations that is closed under "comes before".
#[derive(Clone, Default)]
pub struct Clock {
    /// It has all with numbers up to this.
    floor: u64,
    /// For each queue, the number of the last that it has, if that is above the floor.
    latest: FxHashMap<u64, u64>,
    /// It follows a wait for a value, or a host function, and so may follow anything.
    pub is_blind: bool,
}

impl Clock {
    fn has(&self, queue: u64, number: u64) -> bool {
        number <= self.floor || self.latest.get(&queue).is_some_and(|&latest| number <= latest)
    }

    pub fn covers(&self, operation: &Operation) -> bool {
        self.has(operation.queue, operation.number)
    }

    pub(crate) fn join(&mut self, other: &Clock) {
        for (&queue, &number) in &other.latest {
            let latest = self.latest.entry(queue).or_default();
            *latest = number.max(*latest);
        }
        let floor = self.floor.max(other.floor);
        self.floor = floor;
        self.latest.retain(|_, number| *number > floor);
    }
}

/// A launch, copy or fill.
pub struct Operation {
    pub(crate) queue: u64,
    /// In the order of submission, from 1.
    pub number: u64,
    /// Itself, and all that comes before it.
    pub clock: Clock,
    /// The serial numbers of a launch's blocks. It is empty if they have run out.
    pub blocks: Range<u32>,
    /// Every block with a lower serial number comes before it.
    pub calm: u32,
    pub stack: Stack,
    pub launched: OnceLock<Launched>,
    /// Whether it has run a fence, after which it may have told anyone anything.
    pub has_fenced: AtomicBool,
}

pub struct Launched {
    pub program: Arc<Program>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
}

/// A thread of a launch, at a line.
#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub launched: &'a Launched,
    pub block: u64,
    pub thread: Option<u32>,
    pub line: u32,
}

impl Actor<'_> {
    pub fn describe(&self) -> String {
        let tuple = |index: u64, sides: [u32; 3]| {
            let [x, y, _] = sides.map(u64::from);
            format!("({}, {}, {})", index % x, index / x % y, index / x / y)
        };
        let Launched { program, grid, block } = self.launched;
        let thread = self.thread.map(|thread| format!(", thread {}", tuple(thread.into(), *block))).unwrap_or_default();
        format!("{} in kernel `{}`, block {}{thread}", program.place(self.line), program.name, tuple(self.block, *grid))
    }

    pub fn finding(&self, rule: Rule, summary: impl std::fmt::Display) -> Finding {
        Finding::new(rule, summary, self.describe(), self.key(), self.launched.program.source(self.line))
    }

    /// What is the same for every thread that repeats a mistake.
    pub fn key(&self) -> String {
        format!("{} {}", self.launched.program.name, self.launched.program.place(self.line))
    }
}

impl Operation {
    /// Whether it is known that nothing orders the two.
    pub fn races_with(&self, other: &Operation) -> bool {
        let may_be_ordered = |a: &Operation, b: &Operation| {
            a.clock.is_blind || a.clock.covers(b) || a.has_fenced.load(Ordering::Relaxed)
        };
        self.queue != other.queue && !may_be_ordered(self, other) && !may_be_ordered(other, self)
    }

    /// Who made an access of this launch.
    pub fn actor(&self, stamp: Stamp) -> Option<Actor<'_>> {
        let launched = self.launched.get()?;
        let line = stamp.member().and_then(|member| launched.program.notes.element_lines.get(member).copied());
        let block = (stamp.block - self.blocks.start).into();
        Some(Actor { launched, block, thread: Some(stamp.thread()), line: line.unwrap_or(0) })
    }

    /// The other side of a race, as a note.
    pub fn describe_access(&self, stamp: Stamp, writes: bool) -> String {
        let verb = match stamp.strength() {
            Strength::Plain if !writes => "a read",
            Strength::Plain | Strength::Agreed => "a write",
            Strength::Counting | Strength::Flag => "an atomic or volatile write",
        };
        let actor = self.actor(stamp).map(|actor| actor.describe());
        format!("the other access is {verb} at {}", actor.unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Streams {
    state: Mutex<State>,
    /// In the order of their serial numbers.
    recent: RwLock<VecDeque<Arc<Operation>>>,
}

#[derive(Default)]
struct State {
    host: Clock,
    /// The last operation of each queue, unless the host has waited for it.
    open: FxHashMap<u64, u64>,
    last_number: u64,
    last_block: u32,
    /// The last block that was submitted before the host had waited for everything.
    settled_block: u32,
}

impl Streams {
    /// Adds an operation with this many blocks to a queue, whose clock that is.
    pub(crate) fn begin(&self, queue: u64, clock: &mut Clock, blocks: u64) -> Arc<Operation> {
        let stack = Stack::here();
        let mut state = self.state.lock();
        state.last_number += 1;
        let (number, first) = (state.last_number, state.last_block + 1);
        clock.join(&state.host);
        clock.latest.insert(queue, number);
        state.open.insert(queue, number);
        let end = u32::try_from(u64::from(first) + blocks).unwrap_or_else(|_| {
            say_once("a launch is not checked for races, since the process would have run over 2^32 blocks");
            first
        });
        state.last_block = end - 1;
        let follows_all = state.open.iter().all(|(&queue, &number)| clock.has(queue, number));
        let operation = Arc::new(Operation {
            queue,
            number,
            clock: clock.clone(),
            blocks: first..end,
            calm: if follows_all { first } else { state.settled_block + 1 },
            stack,
            launched: OnceLock::new(),
            has_fenced: AtomicBool::new(false),
        });
        if first < end {
            let mut recent = self.recent.write();
            recent.push_back(Arc::clone(&operation));
            if recent.len() > MOST_RECENT {
                recent.pop_front();
            }
        }
        operation
    }

    /// Makes a queue's clock cover what the host has waited for.
    pub(crate) fn catch_up(&self, clock: &mut Clock) {
        clock.join(&self.state.lock().host);
    }

    /// Records that the host has waited for all that `clock` covers.
    pub(crate) fn learn(&self, clock: &Clock) {
        let state = &mut *self.state.lock();
        state.host.join(clock);
        state.open.retain(|&queue, &mut number| !state.host.has(queue, number));
        if state.open.is_empty() {
            state.host = Clock { floor: state.last_number, ..Clock::default() };
            state.settled_block = state.last_block;
            self.recent.write().clear();
        }
    }

    pub(crate) fn host_covers(&self, clock: &Clock) -> bool {
        let state = self.state.lock();
        clock.latest.iter().all(|(&queue, &number)| state.host.has(queue, number))
    }

    /// No operation up to this number can race with any other any more.
    pub(crate) fn floor(&self) -> u64 {
        self.state.lock().host.floor
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.state.lock().last_number + 1
    }

    /// The launch that has a block, if it is remembered.
    pub fn launch_of(&self, block: u32) -> Option<Arc<Operation>> {
        let recent = self.recent.read();
        let launch = recent.get(recent.partition_point(|launch| launch.blocks.end <= block))?;
        launch.blocks.contains(&block).then(|| Arc::clone(launch))
    }
}
