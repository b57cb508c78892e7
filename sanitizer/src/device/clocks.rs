//! Decides whether two accesses to a word race.
//!
//! Each block has a clock, which ticks whenever its threads synchronise, and an access is stamped with its time. True
//! vector clocks would cost the square of the threads, so the order that is assumed here has all that PTX promises and
//! some more. Two accesses are ordered if, between them:
//!
//! - both threads have been through a warp operation, or both warps through a barrier; or
//! - the first one's block has run a fence, and the second one's has read an atomic or volatile. If the first access
//!   was not a plain write, an atomic or volatile write does for the fence. Which flags those were is not asked.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use understudy_backend::lanes::Operands;
use understudy_ir::instrument::{AccessGroup, Action, ElementAccess};
use understudy_ir::{Atomic, LANES, Order, Scope, Space};

use super::{Watch, verb};
use crate::order::Operation;
use crate::shadow::{Cell, Stamp, Strength};
use crate::{Rule, count};

/// Blocks beyond this many share their entries, which can only hide a race.
const MOST_RELEASES: usize = 1 << 16;
/// How many other launches a block remembers its verdict on.
const MOST_RIVALS: usize = 8;

/// The times of a block's last fence, and of its last fence or atomic or volatile write.
#[derive(Clone, Copy, Default)]
struct Release<T> {
    fence: T,
    signal: T,
}

/// What each block of a launch has released to the others.
#[derive(Default)]
pub struct Releases(OnceLock<Box<[Release<AtomicU32>]>>);

#[derive(Default)]
pub struct Clocks {
    /// The block's serial number. It is 0 if races are not looked for.
    pub serial: u32,
    pub now: u32,
    /// What has an earlier time is before a barrier of the whole block.
    pub floor: u32,
    /// When each thread was last in a warp operation.
    met: Vec<u32>,
    /// When each warp was last at a barrier.
    gathered: [u32; LANES],
    released: Release<u32>,
    /// `released`, as it was when a thread last looked at a flag.
    acquired: Release<u32>,
    /// Whether a thread has looked at a flag in global memory.
    pub has_looked_out: bool,
    /// The blocks of other launches, each with its launch if that races with this one.
    rivals: Vec<(Range<u32>, Option<Arc<Operation>>)>,
}

impl Clocks {
    pub fn restart(&mut self, launch: &Operation, block: u64, threads: u32, finds_races: bool) {
        let mut met = std::mem::take(&mut self.met);
        met.clear();
        met.resize((threads as usize).next_multiple_of(LANES), 0);
        let serial = if finds_races && !launch.blocks.is_empty() { launch.blocks.start + block as u32 } else { 0 };
        *self = Clocks { serial, met, ..Clocks::default() };
    }
}

/// When a warp's accesses happen. Loops over lanes keep it in registers, and it settles most words by itself.
#[derive(Clone, Copy)]
pub struct Moment {
    /// As in [`Clocks`].
    pub serial: u32,
    pub now: u32,
    floor: u32,
    /// Stamps of other blocks below this are of no concern.
    pub calm: u32,
    /// The serial number of the launch's first block.
    pub first_block: u32,
    pub first_thread: u32,
}

impl Moment {
    /// The stamp of a member's access to some bytes of a word.
    #[inline(always)]
    pub fn stamp(self, member: u32, lane: usize, strength: Strength, bytes: u32) -> Stamp {
        let bits = Stamp::pack(member, self.first_thread + lane as u32, strength, bytes);
        Stamp { block: self.serial, time: self.now, bits }
    }

    /// Whether every thread of the block comes after an access.
    #[inline(always)]
    pub fn is_past(self, stamp: Stamp) -> bool {
        if stamp.block == self.serial { stamp.time < self.floor } else { stamp.block < self.calm }
    }
}

/// An earlier access that races with the one at hand.
#[derive(Clone, Copy)]
pub struct Clash {
    stamp: Stamp,
    writes: bool,
}

pub fn strength(group: &AccessGroup) -> Strength {
    use Atomic::{Add, AddFloat, AddFloatFlush, Decrement, Increment};
    match group.action {
        Action::Update(Add | AddFloat | AddFloatFlush | Increment | Decrement) => Strength::Counting,
        _ if group.order == Order::Weak => Strength::Plain,
        _ => Strength::Flag,
    }
}

impl Watch<'_> {
    fn tick(&mut self) -> u32 {
        self.known.shared.unsettle();
        let clocks = &mut self.known.clocks;
        clocks.now = clocks.now.saturating_add(1);
        if clocks.now == u32::MAX {
            clocks.serial = 0;
        }
        clocks.now
    }

    /// Orders the given lanes of the running warp.
    pub(super) fn meet(&mut self, lanes: u32) {
        let (now, first) = (self.tick(), self.thread(0) as usize);
        for (lane, met) in self.known.clocks.met[first..first + LANES].iter_mut().enumerate() {
            *met = if lanes >> lane & 1 != 0 { now } else { *met };
        }
    }

    /// Orders a set of warps, which may be all that have not exited.
    pub(super) fn gather(&mut self, warps: u32, is_everyone: bool) {
        let (now, clocks) = (self.tick(), &mut self.known.clocks);
        if is_everyone {
            clocks.floor = now;
            self.known.journal.reopen();
        } else {
            understudy_backend::lanes::lanes_of(warps).for_each(|warp| clocks.gathered[warp] = now);
        }
    }

    fn publish(&self, update: impl FnOnce(&Release<AtomicU32>)) {
        let blocks = &self.operation.blocks;
        if self.known.clocks.serial != 0 {
            let new = || (0..blocks.len().min(MOST_RELEASES)).map(|_| Release::default()).collect();
            update(
                &self.watched.releases.0.get_or_init(new)
                    [(self.known.clocks.serial - blocks.start) as usize % MOST_RELEASES],
            );
        }
    }

    /// Programs poll with plain reads too, if there is a fence in the loop, so a fence also counts as looking at a flag.
    pub(super) fn fence(&mut self, scope: Scope) {
        let now = self.tick();
        self.known.clocks.acquired = self.known.clocks.released;
        self.known.clocks.released = Release { fence: now, signal: now };
        if scope == Scope::System {
            self.publish(|own| [&own.fence, &own.signal].into_iter().for_each(|time| _ = time.fetch_max(now, Relaxed)));
            if !self.operation.has_fenced.load(Relaxed) {
                self.operation.has_fenced.store(true, Relaxed);
            }
            self.known.clocks.has_looked_out = true;
        }
    }

    /// Follows an atomic or volatile write's own stamps, and precedes the write.
    pub(super) fn signal(&mut self, space: Space) {
        let now = self.tick();
        self.known.clocks.released.signal = now;
        if space != Space::Shared {
            self.publish(|own| _ = own.signal.fetch_max(now, Relaxed));
        }
    }

    pub(super) fn observed(&mut self, call: &Operands, is_used: bool, space: Space) {
        if is_used {
            let clocks = &mut self.known.clocks;
            clocks.acquired = clocks.released;
            clocks.has_looked_out |= space != Space::Shared;
            self.known.waits.last_poll = call.lanes().next().map(|lane| (self.thread(lane), self.warp.line()));
        }
        self.known.waits.has_moved |=
            space != Space::Shared && call.lanes().any(|lane| call.arg_vector::<u32>(0)[lane] != 0);
    }

    #[inline(always)]
    pub(super) fn moment(&self, space: Space) -> Moment {
        let Clocks { serial, now, floor, .. } = self.known.clocks;
        let calm = if space == Space::Shared { u32::MAX } else { self.operation.calm };
        Moment { serial, now, floor, calm, first_block: self.operation.blocks.start, first_thread: self.thread(0) }
    }

    /// Whether an earlier access to some of the same bytes is not ordered before this one.
    #[inline(always)]
    fn is_unordered(&mut self, earlier: Clash, own: Stamp, moment: Moment) -> bool {
        let stamp = earlier.stamp;
        !moment.is_past(stamp)
            && stamp.bytes() & own.bytes() != 0
            && (stamp.block, stamp.thread()) != (own.block, own.thread())
            && !self.is_ordered_somehow(earlier, own)
    }

    #[inline(never)]
    fn is_ordered_somehow(&mut self, Clash { stamp, writes }: Clash, own: Stamp) -> bool {
        let (clocks, blocks) = (&self.known.clocks, &self.operation.blocks);
        let needs_fence = writes && matches!(stamp.strength(), Strength::Plain | Strength::Agreed);
        let is_released = |by: Release<u32>| stamp.time < if needs_fence { by.fence } else { by.signal };
        // A lock is often opened by a plain write, after a fence.
        let may_be_unlocking = |by: Release<u32>| own.strength() == Strength::Flag && by.fence != 0;
        if stamp.block == own.block {
            let threads = [stamp.thread(), own.thread()].map(|thread| thread as usize);
            let warps = threads.map(|thread| thread / LANES);
            return (warps[0] == warps[1] && threads.iter().all(|&thread| clocks.met[thread] > stamp.time))
                || warps.iter().all(|&warp| clocks.gathered[warp] > stamp.time)
                || is_released(clocks.acquired)
                || may_be_unlocking(clocks.released);
        }
        if blocks.contains(&stamp.block) {
            let theirs =
                self.watched.releases.0.get().map(|all| &all[(stamp.block - blocks.start) as usize % MOST_RELEASES]);
            let by = theirs.map_or(Release::default(), |it| Release {
                fence: it.fence.load(Relaxed),
                signal: it.signal.load(Relaxed),
            });
            // An atomic or volatile write is its own signal, which its block may be just about to publish.
            let is_signal = writes && !needs_fence;
            return (clocks.has_looked_out && (is_signal || is_released(by))) || may_be_unlocking(by);
        }
        clocks.has_looked_out
            || [stamp, own].iter().any(|it| it.strength() == Strength::Flag)
            || self.rival(stamp.block).is_none()
    }

    /// The launch that has a block, if nothing orders it with this one.
    fn rival(&mut self, block: u32) -> Option<Arc<Operation>> {
        let rivals = &mut self.known.clocks.rivals;
        if let Some((_, launch)) = rivals.iter().find(|(blocks, _)| blocks.contains(&block)) {
            return launch.clone().filter(|launch| launch.races_with(self.operation));
        }
        let launch = self.sanitizer.streams.launch_of(block);
        let blocks = launch.as_ref().map_or(block..block + 1, |launch| launch.blocks.clone());
        rivals.truncate(MOST_RIVALS);
        rivals.insert(0, (blocks, launch.filter(|launch| launch.races_with(self.operation))));
        rivals[0].1.clone()
    }

    /// Of two readers, the one that is further from later writers is kept.
    #[inline(always)]
    pub(super) fn read_cell(&mut self, cell: &mut Cell, own: Stamp, moment: Moment) -> Option<Clash> {
        let (write, read, is_plain) =
            (Clash { stamp: cell.write, writes: true }, cell.read, own.strength() == Strength::Plain);
        let is_further = !moment.is_past(read)
            && match read.block == own.block {
                true => read.time == own.time || (read.thread() ^ own.thread()) >= LANES as u32,
                false => read.block >= moment.first_block,
            };
        if is_plain && !(is_further && own.bytes() & !read.bytes() == 0) {
            cell.read = own;
        }
        if moment.is_past(write.stamp) {
            return None;
        }
        let matters = match write.stamp.strength() {
            Strength::Plain => true,
            Strength::Counting => is_plain,
            Strength::Flag | Strength::Agreed => false,
        };
        (matters && self.is_unordered(write, own, moment)).then_some(write)
    }

    /// `value` has the bytes in their places in the word.
    #[inline(always)]
    pub(super) fn write_cell(&mut self, cell: &mut Cell, own: Stamp, value: u32, moment: Moment) -> Option<Clash> {
        let is_own = (cell.read.block, cell.read.thread()) == (own.block, own.thread());
        if own.strength() == Strength::Plain && moment.is_past(cell.write) && (is_own || moment.is_past(cell.read)) {
            (cell.write, cell.value) = (own, value);
            return None;
        }
        self.contest_cell(cell, own, value, moment)
    }

    /// The same, where others may be at the word too.
    #[inline(never)]
    fn contest_cell(&mut self, cell: &mut Cell, own: Stamp, value: u32, moment: Moment) -> Option<Clash> {
        let (write, read) = (
            Clash { stamp: cell.write, writes: true },
            Clash { stamp: cell.read, writes: cell.read.is_displaced_write() },
        );
        let plain = [own, cell.write].map(|stamp| matches!(stamp.strength(), Strength::Plain | Strength::Agreed));
        let mut clash = None;
        if plain != [false; 2] && self.is_unordered(write, own, moment) {
            let common = cell.write.bytes() & own.bytes();
            let differs = |byte: &u32| common >> byte & 1 != 0 && (cell.value ^ value) >> (8 * byte) & 0xff != 0;
            if plain == [true; 2] && !(0..4).any(|byte| differs(&byte)) {
                cell.write.agree();
                return None;
            }
            clash = Some(write);
        }
        // Bytes that threads write one by one displace each other's stamps, and with them the agreement.
        let may_agree =
            plain == [true; 2] && cell.write.strength() == Strength::Agreed && cell.write.bytes() & own.bytes() == 0;
        let minds_read = if read.writes { !plain[0] } else { own.strength() != Strength::Flag && !may_agree };
        if minds_read && self.is_unordered(read, own, moment) {
            clash = clash.or(Some(read));
        }
        // A thread that zeroes a counter and then adds to it would otherwise hide the first from all that add later.
        let is_of_concern = cell.write.block >= moment.calm || !moment.is_past(cell.write);
        if !plain[0] && cell.write.strength() == Strength::Plain && is_of_concern {
            cell.read = cell.write;
            cell.read.agree();
        }
        (cell.write, cell.value) = (own, value);
        clash
    }

    /// `place` says where in memory.
    #[cold]
    pub(super) fn report_race(
        &mut self,
        group: &AccessGroup,
        member: &ElementAccess,
        lane: usize,
        clash: Clash,
        place: &dyn Fn() -> (&'static str, String),
    ) {
        let is_own_launch = self.operation.blocks.contains(&clash.stamp.block);
        let Some(launch) = (if is_own_launch { Some(self.operation.clone()) } else { self.rival(clash.stamp.block) })
        else {
            return;
        };
        let (rule, whose) = if is_own_launch { (Rule::DataRace, "thread") } else { (Rule::StreamRace, "stream") };
        let Some(other) = launch.actor(clash.stamp) else { return };
        if !clash.writes {
            self.known.unset.postponed.retain(|&(line, _)| line != other.line);
        }
        self.report(rule, [member.line.min(other.line), member.line.max(other.line)], || {
            let ((space, place), bytes) = (place(), count(member.bytes.into(), "byte"));
            let summary = format!(
                "{} of {bytes} in {space} memory is not ordered with another {whose}'s access",
                verb(group.action)
            );
            let own = self.actor(Some(self.thread(lane)), member.line);
            own.finding(rule, summary)
                .between(own.key(), other.key())
                .note(launch.describe_access(clash.stamp, clash.writes))
                .note(place)
        });
    }
}
