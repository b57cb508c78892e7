//! Computes a warp operation, once the lanes that take part have all arrived.

use understudy_ir::{LANES, Op, Type, WarpOp, eval};

use super::machine::{Machine, Outcome};
use super::row::{Lane, Row, lanes_of, with_lane};
use super::site::Site;

/// A [`Handler`](super::site::Handler).
pub unsafe fn execute(_: &Machine, site: &Site, mask: u32, rows: &[Row]) -> Outcome {
    let Op::Warp(op) = site.op else { unreachable!("this handler is for warp operations") };
    let Some(result) = rows.get(site.args.len()) else { return Ok(()) };
    // SAFETY: the rows are the site's, whose types the verifier has checked.
    unsafe {
        let (members, results) = (rows[0].lanes::<u32>(), result.lanes_mut::<u32>());
        let partners = |lane: usize| members[lane] & mask;
        match op {
            WarpOp::Sync => {}
            WarpOp::Shuffle => {
                let (values, sources) = (rows[1].lanes::<u32>(), rows[2].lanes::<u32>());
                let given = |lane: usize| if mask >> lane & 1 != 0 { values[lane] } else { 0 };
                *results = sources.map(|source| given(source as usize % LANES));
            }
            WarpOp::Ballot => *results = std::array::from_fn(|lane| partners(lane) & rows[1].predicates()),
            WarpOp::Match => {
                let equal = with_lane!(site.args[1], [B32 u32, B64 u64], T => equals(rows[1].lanes::<T>(), mask));
                *results = std::array::from_fn(|lane| partners(lane) & equal[lane]);
            }
            WarpOp::Reduce(op) => {
                let values = rows[1].lanes::<u32>();
                let mut last = (0, 0);
                for lane in lanes_of(mask) {
                    if last.0 != partners(lane) {
                        let values = lanes_of(partners(lane)).map(|other| values[other].into());
                        last = (partners(lane), values.reduce(|a, b| eval::binary(op, Type::B32, a, b)).unwrap_or(0));
                    }
                    results[lane] = last.1 as u32;
                }
            }
        }
    }
    Ok(())
}

/// For each lane of `mask`, those that have its value. A small hash table spares comparing all pairs.
fn equals<T: Lane>(values: &[T; LANES], mask: u32) -> [u32; LANES] {
    const SLOTS: usize = 4 * LANES;
    let (mut sets, mut slots) = ([0u32; SLOTS], [0; LANES]);
    for lane in lanes_of(mask) {
        let mut slot =
            (values[lane].bits().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize;
        while lanes_of(sets[slot]).next().is_some_and(|first| values[first] != values[lane]) {
            slot = (slot + 1) % SLOTS;
        }
        sets[slot] |= 1 << lane;
        slots[lane] = slot;
    }
    slots.map(|slot| sets[slot])
}
