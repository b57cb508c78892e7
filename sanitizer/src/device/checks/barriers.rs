//! Barrier divergence, and warp collectives with wrong member masks.
//!
//! A GPU releases a barrier once every thread has arrived at *some* barrier or has exited, and so do we. Divergence shows
//! by comparing where the warps were at the release, with two facts that the compiler has found in the CFG: which
//! barriers can follow which, and where an *epilogue* starts, which is work that should come after a barrier.
//!
//! ```text
//! if (t < 32) __syncthreads();  // A     Warp 0 waits at A and warp 1 at B, and they are released together.
//! __syncthreads();              // B     B can follow A, so warp 1 has skipped A: a finding.
//!
//! if (t < 32) __syncthreads();  // A     Warp 1 reaches the epilogue of A and exits, which releases warp 0.
//! out[t] = tile[t];                      It has worked on without waiting at A: a finding.
//!
//! if (t >= 32) return;                   Warp 1 exits without reaching an epilogue: no finding.
//! __syncthreads();
//! ```

use understudy_backend::lanes::{Operands, lanes_of};
use understudy_ir::instrument::{BarrierProperties, InstrumentationPoint};
use understudy_options::checks::Check;

use crate::device::context::CheckContext;
use crate::device::launch::RepeatKey;
use crate::device::state::Arrival;
use crate::kernel::ThreadLocation;
use crate::report::Rule;

/// Keeps the key of a finding of stranded lanes apart from that of a bad mask on the same line.
const STRANDED_KEY: u32 = 1;

impl<'a> CheckContext<'a> {
    /// The arrival of the first active lane.
    fn arrival(&self, operands: &Operands, point: u32) -> Arrival {
        Arrival { point, thread: self.warp.thread(operands.mask().trailing_zeros() as usize), line: self.warp.line() }
    }

    fn arrival_location(&self, arrival: Arrival) -> ThreadLocation<'a> {
        self.thread_location(Some(arrival.thread), arrival.line)
    }

    fn barrier_facts(&self, arrival: Arrival) -> &'a BarrierProperties {
        self.launch.kernel.barrier_facts(arrival.point)
    }

    /// Follows a warp collective, which orders the lanes that run it and those that their member masks name.
    pub(super) fn check_warp_collective(&mut self, operands: &Operands) {
        let member_masks = operands.arg_vector::<u32>(0);
        let members = operands.lanes().fold(operands.mask(), |members, lane| members | member_masks[lane]);
        self.block.synchronize_lanes(self.warp.thread(0), members);
        if let Some(lane) = operands.lanes().find(|&lane| member_masks[lane] >> lane & 1 == 0) {
            let line = self.warp.line();
            self.report_once(Rule::WarpMask, RepeatKey::line(line), || {
                let mask = member_masks[lane];
                let summary = format!("lane {lane} runs a warp operation whose mask, {mask:#010x}, leaves it out");
                self.lane_location(lane, line).finding(Rule::WarpMask, summary)
            });
        }
    }

    /// `lanes` are at a warp collective, and some lanes of its member mask can never come.
    #[cold]
    pub fn report_stranded_lanes(&self, lanes: u32, line: u32) {
        self.report_once(Rule::WarpMask, RepeatKey(line, STRANDED_KEY), || {
            let summary = format!("a warp operation waits for lanes that wait elsewhere: only {lanes:#010x} have come");
            self.lane_location(lanes.trailing_zeros() as usize, line).finding(Rule::WarpMask, summary)
        });
    }

    /// Some lanes are about to reach a barrier.
    pub(super) fn check_barrier_arrival(&mut self, operands: &Operands, point: u32, facts: &BarrierProperties) {
        let warp = self.warp.context().warp;
        if !facts.waits {
            // `bar.arrive` orders what the warp has done so far, and the warp goes on.
            self.block.synchronize_warps(1 << warp, false);
            return;
        }
        let own = self.arrival(operands, point);
        let first = *self.block.barriers.waiting[warp as usize].get_or_insert(own);
        if first.point != point && facts.is_aligned && self.barrier_facts(first).is_aligned {
            self.report_different_barriers(first, own, "threads of one warp");
        }
    }

    pub(super) fn record_epilogue(&mut self, operands: &Operands, point: u32) {
        if self.block.barriers.epilogues.iter().all(|arrival| arrival.point != point) {
            let arrival = self.arrival(operands, point);
            self.block.barriers.epilogues.push(arrival);
        }
    }

    /// A barrier releases a set of warps. `is_everyone` says that they are all that have not exited.
    pub fn check_barrier_release(&mut self, warps: u32, is_everyone: bool) {
        if !self.has_events() {
            return;
        }
        self.block.synchronize_warps(warps, is_everyone);
        let mut first = None;
        for warp in lanes_of(warps) {
            if let Some(arrival) = self.block.barriers.waiting[warp].take()
                && self.barrier_facts(arrival).is_block_wide
            {
                self.check_same_barrier(*first.get_or_insert(arrival), arrival);
            }
        }
        if let Some(barrier) = first {
            self.check_none_skipped(barrier);
        }
    }

    /// Two warps are released together from `__syncthreads`. A finding names the barrier that was skipped first.
    #[inline]
    fn check_same_barrier(&self, first: Arrival, other: Arrival) {
        if first.point == other.point {
            return;
        }
        let can_follow =
            |earlier: Arrival, later: Arrival| self.barrier_facts(earlier).following.contains(&later.point);
        if can_follow(first, other) {
            self.report_different_barriers(first, other, "warps");
        } else if can_follow(other, first) || self.sanitizer.has(Check::Strict) {
            // Warps that each have a branch of their own, with as many barriers, are not allowed but do work. So only
            // `strict` reports barriers of which neither can follow the other.
            self.report_different_barriers(other, first, "warps");
        }
    }

    /// Reports a thread that is already in the epilogue of a barrier that is only now released.
    #[inline]
    fn check_none_skipped(&self, barrier: Arrival) {
        let follows_barrier = |arrival: &&Arrival| match self.launch.kernel.point(arrival.point) {
            InstrumentationPoint::Epilogue(barriers) => barriers.contains(&barrier.point),
            _ => false,
        };
        if let Some(&skipper) = self.block.barriers.epilogues.iter().find(follows_barrier) {
            self.report_once(Rule::DivergentBarrier, RepeatKey::line(barrier.line), || {
                self.arrival_location(barrier)
                    .finding(Rule::DivergentBarrier, "some threads of a block skip a barrier that others wait at")
                    .with_note(format!("one has gone on to {}", self.arrival_location(skipper)))
            });
        }
    }

    #[cold]
    fn report_different_barriers(&self, first: Arrival, second: Arrival, who: &str) {
        let debug_info = &self.launch.kernel.debug_info;
        let sources = debug_info.sources(first.line);
        // Two barriers from one line of source are copies that a compiler has made.
        if !sources.is_empty() && sources == debug_info.sources(second.line) {
            return;
        }
        self.report_once(Rule::DivergentBarrier, RepeatKey(first.line, second.line), || {
            self.arrival_location(first)
                .finding(Rule::DivergentBarrier, format!("{who} wait at different barriers"))
                .with_note(format!("the other is at {}", self.arrival_location(second)))
        });
    }

    /// Every warp waits at a barrier that cannot be complete.
    #[cold]
    pub fn report_barrier_deadlock(&self) {
        let mut arrivals: Vec<Arrival> = self.block.barriers.waiting.iter().flatten().copied().collect();
        arrivals.dedup_by_key(|arrival| arrival.point);
        let Some((&first, others)) = arrivals.split_first() else { return };
        let summary = "a block's threads wait at barriers that can never be complete";
        let mut finding = self.arrival_location(first).finding(Rule::Deadlock, summary);
        for &other in others {
            finding = finding.with_note(format!("others wait at {}", self.arrival_location(other)));
        }
        self.sanitizer.report(finding);
    }
}
