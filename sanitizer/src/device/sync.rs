//! Barriers and warp operations that are used wrongly, and blocks that will never get on.

use std::hash::Hasher;
use std::time::{Duration, Instant};

use rustc_hash::FxHasher;
use understudy_backend::FaultKind;
use understudy_backend::hooks::Abort;
use understudy_backend::lanes::Operands;
use understudy_backend::lanes::lanes_of;
use understudy_ir::LANES;
use understudy_ir::instrument::{BarrierFacts, InstrumentationPoint};

use super::Outcome;
use super::Watch;
use crate::stall::Stuck;
use crate::{Check, Rule};

/// How often a polling block's memory is compared with what it was.
const BETWEEN_DIGESTS: Duration = Duration::from_millis(50);

/// A thread at a probe.
#[derive(Clone, Copy)]
struct Visit {
    probe: u32,
    thread: u32,
    line: u32,
}

#[derive(Default)]
pub struct Waits {
    /// The barrier that each warp waits at, or has begun to.
    barriers: [Option<Visit>; LANES],
    epilogues: Vec<Visit>,
    /// The thread and line of the last atomic or volatile read.
    pub last_poll: Option<(u32, u32)>,
    /// Whether, since it was last parked, the block has changed global memory or read what the host or time can change.
    pub has_moved: bool,
    digest: Option<(u64, Instant)>,
    pub is_stuck: bool,
    stuck: Option<Stuck>,
}

impl Waits {
    pub fn restart(&mut self) {
        *self = Waits::default();
    }
}

impl<'a> Watch<'a> {
    fn visit(&self, call: &Operands, probe: u32) -> Visit {
        Visit { probe, thread: self.thread(call.mask().trailing_zeros() as usize), line: self.warp.line() }
    }

    fn facts(&self, visit: Visit) -> &'a BarrierFacts {
        let InstrumentationPoint::Barrier(facts) = &self.watched.program.notes.points[visit.probe as usize] else {
            unreachable!("it is a barrier")
        };
        facts
    }

    /// Follows a warp operation.
    pub(super) fn met(&mut self, call: &Operands) {
        let (masks, line) = (call.arg_vector::<u32>(0), self.warp.line());
        let named = call.lanes().fold(0, |named, lane| named | masks[lane]);
        self.meet(named | call.mask());
        if let Some(lane) = call.lanes().find(|&lane| masks[lane] >> lane & 1 == 0) {
            self.report(Rule::WarpMask, [line, 0], || {
                let summary =
                    format!("lane {lane} runs a warp operation whose mask, {:#010x}, leaves it out", masks[lane]);
                self.actor(Some(self.thread(lane)), line).finding(Rule::WarpMask, summary)
            });
        }
    }

    /// `lanes` are at a warp operation, and some that it names can never come.
    #[cold]
    pub fn stranded(&self, lanes: u32, line: u32) {
        self.report(Rule::WarpMask, [line, 1], || {
            let summary = format!("a warp operation waits for lanes that wait elsewhere: only {lanes:#010x} have come");
            self.actor(Some(self.thread(lanes.trailing_zeros() as usize)), line).finding(Rule::WarpMask, summary)
        });
    }

    /// Precedes a barrier.
    pub(super) fn approach(&mut self, call: &Operands, probe: u32, facts: &BarrierFacts) {
        let (own, warp) = (self.visit(call, probe), self.warp.context().warp);
        if !facts.waits {
            return self.gather(1 << warp, false);
        }
        let other = *self.known.waits.barriers[warp as usize].get_or_insert(own);
        if other.probe != probe && facts.is_aligned && self.facts(other).is_aligned {
            self.apart(other, own, "threads of one warp");
        }
    }

    pub(super) fn epilogue(&mut self, call: &Operands, probe: u32) {
        if self.known.waits.epilogues.iter().all(|visit| visit.probe != probe) {
            let visit = self.visit(call, probe);
            self.known.waits.epilogues.push(visit);
        }
    }

    /// A barrier lets a set of warps go.
    pub fn release(&mut self, warps: u32, is_everyone: bool) {
        if !self.has_events() {
            return;
        }
        self.gather(warps, is_everyone);
        let mut first: Option<Visit> = None;
        for warp in lanes_of(warps) {
            let Some(own) = self.known.waits.barriers[warp].take().filter(|&own| self.facts(own).is_for_all) else {
                continue;
            };
            match *first.get_or_insert(own) {
                other if other.probe == own.probe => {}
                other if self.facts(other).later.contains(&own.probe) => self.apart(other, own, "warps"),
                // Warps that each have a branch of their own, with as many barriers, are not allowed but do work.
                other if self.facts(own).later.contains(&other.probe) || self.sanitizer.has(Check::Strict) => {
                    self.apart(own, other, "warps")
                }
                _ => {}
            }
        }
        let probes = &self.watched.program.notes.points;
        let skips = |barrier: Visit, visit: &Visit| matches!(&probes[visit.probe as usize], InstrumentationPoint::Epilogue(it) if it.contains(&barrier.probe));
        if let Some(barrier) = first
            && let Some(visit) = self.known.waits.epilogues.iter().find(|visit| skips(barrier, visit))
        {
            self.report(Rule::DivergentBarrier, [barrier.line, 0], || {
                let finding = self
                    .actor(Some(barrier.thread), barrier.line)
                    .finding(Rule::DivergentBarrier, "some threads of a block skip a barrier that others wait at");
                finding.note(format!("one has gone on to {}", self.actor(Some(visit.thread), visit.line).describe()))
            });
        }
    }

    /// Two barriers of one line of source are a compiler's copies.
    #[cold]
    fn apart(&self, first: Visit, second: Visit, who: &str) {
        let [own, other] = [first, second].map(|visit| self.watched.program.debug_info.sources(visit.line));
        if own.is_empty() || own != other {
            self.report(Rule::DivergentBarrier, [first.line, second.line], || {
                let finding = self
                    .actor(Some(first.thread), first.line)
                    .finding(Rule::DivergentBarrier, format!("{who} wait at different barriers"));
                finding.note(format!("the other is at {}", self.actor(Some(second.thread), second.line).describe()))
            });
        }
    }

    /// Every warp waits at a barrier that cannot be complete.
    #[cold]
    pub fn deadlocked(&self) {
        let mut visits: Vec<Visit> = self.known.waits.barriers.iter().flatten().copied().collect();
        visits.dedup_by_key(|visit| visit.probe);
        if let [first, others @ ..] = &visits[..] {
            let finding = self
                .actor(Some(first.thread), first.line)
                .finding(Rule::Deadlock, "a block's threads wait at barriers that can never be complete");
            let note =
                |visit: &Visit| format!("others wait at {}", self.actor(Some(visit.thread), visit.line).describe());
            self.sanitizer.report(others.iter().map(note).fold(finding, |finding, note| finding.note(note)));
        }
    }

    /// The block has polled in vain, and `memory` holds all of its values. Ends the launch if it always will.
    pub fn parked(&mut self, memory: &[u8]) -> Outcome {
        let (waits, stalls) = (&mut self.known.waits, &self.sanitizer.stalls);
        if std::mem::take(&mut waits.has_moved) || !self.sanitizer.has(Check::Sync) {
            (waits.digest, waits.is_stuck) = (None, false);
        } else if waits.digest.is_none_or(|(_, taken)| taken.elapsed() > BETWEEN_DIGESTS) {
            let mut hasher = FxHasher::default();
            // A block's first pause is seldom long, and is not worth a digest.
            waits.digest.iter().for_each(|_| hasher.write(memory));
            waits.is_stuck =
                waits.digest.replace((hasher.finish(), Instant::now())).is_some_and(|it| it.0 == hasher.finish());
        }
        if !waits.is_stuck {
            stalls.note_progress();
        } else if stalls.is_hopeless(&mut waits.stuck) {
            let (thread, line) = waits.last_poll.unzip();
            let summary = "a thread waits for a value in memory that nothing is left to write";
            self.sanitizer.report(self.actor(thread, line.unwrap_or(0)).finding(Rule::Deadlock, summary));
            let cause = "is deadlocked, and has been stopped".to_owned();
            return Err(Box::new(Abort { kind: FaultKind::LaunchFailed, lane: None, cause }));
        }
        Ok(())
    }
}
