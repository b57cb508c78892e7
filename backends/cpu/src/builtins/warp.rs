//! The warp collectives that have a member mask, computed once all their members have arrived.

use understudy_backend::lanes::{Lane, LaneVector, lanes_of};
use understudy_backend::with_lane;
use understudy_ir::{Binary, LANES, Op, Type, WarpOp, eval};

use crate::exec::{CallSite, ExecResult, ExecutionContext};

/// A [`Builtin`](crate::exec::Builtin). Lanes of `mask` may have different member masks, and each sees only its own
/// members.
pub unsafe fn execute(_: &ExecutionContext, site: &CallSite, mask: u32, operands: &[LaneVector]) -> ExecResult {
    let Op::Warp(op) = site.op else { unreachable!("this builtin is for warp collectives") };
    let Some(result) = operands.get(site.args.len()) else { return Ok(()) };
    // SAFETY: the operands have the site's types, which the verifier has checked against each operation's signature.
    unsafe {
        let member_masks = operands[0].lanes::<u32>();
        let results = result.lanes_mut::<u32>();
        let members = |lane: usize| member_masks[lane] & mask;
        match op {
            WarpOp::Sync => {}
            WarpOp::Shuffle => {
                let values = operands[1].lanes::<u32>();
                let value_of = |lane: usize| if mask >> lane & 1 != 0 { values[lane] } else { 0 };
                *results = operands[2].lanes::<u32>().map(|source| value_of(source as usize % LANES));
            }
            WarpOp::Ballot => *results = std::array::from_fn(|lane| members(lane) & operands[1].predicates()),
            WarpOp::Match => {
                let equal =
                    with_lane!(site.args[1], [B32 u32, B64 u64], T => equal_lanes(operands[1].lanes::<T>(), mask));
                *results = std::array::from_fn(|lane| members(lane) & equal[lane]);
            }
            WarpOp::Reduce(op) => reduce(op, operands[1].lanes(), mask, members, results),
        }
    }
    Ok(())
}

#[inline(always)]
fn reduce(op: Binary, values: &[u32; LANES], mask: u32, members: impl Fn(usize) -> u32, results: &mut [u32; LANES]) {
    // Neighbouring lanes nearly always have the same members, and so the same result.
    let mut reduced_members = 0;
    let mut reduced = 0;
    for lane in lanes_of(mask) {
        if members(lane) != reduced_members {
            reduced_members = members(lane);
            let terms = lanes_of(reduced_members).map(|member| values[member].into());
            reduced = terms.reduce(|a, b| eval::binary(op, Type::B32, a, b)).unwrap_or(0);
        }
        results[lane] = reduced as u32;
    }
}

/// For each lane of `mask`, those that have its value. A small hash table spares comparing all pairs.
fn equal_lanes<T: Lane>(values: &[T; LANES], mask: u32) -> [u32; LANES] {
    const SLOTS: usize = 4 * LANES;
    /// The multiplier of Fibonacci hashing.
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut lanes_in_slot = [0u32; SLOTS];
    let mut slot_of_lane = [0; LANES];
    for lane in lanes_of(mask) {
        let mut slot = (values[lane].bits().wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - SLOTS.ilog2())) as usize;
        while lanes_of(lanes_in_slot[slot]).next().is_some_and(|first| values[first] != values[lane]) {
            slot = (slot + 1) % SLOTS;
        }
        lanes_in_slot[slot] |= 1 << lane;
        slot_of_lane[lane] = slot;
    }
    slot_of_lane.map(|slot| lanes_in_slot[slot])
}
