//! Computes a warp operation, once the lanes that take part have all arrived.

use understudy_ir::{LANES, Op, Type, WarpOp, eval};

use super::machine::{Machine, Outcome};
use super::row::{Row, lanes_of};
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
                let values: [u64; LANES] = std::array::from_fn(|lane| rows[1].get(site.args[1], lane));
                let equal = |lane: usize| {
                    (0..LANES).fold(0, |set, other| set | u32::from(values[other] == values[lane]) << other)
                };
                lanes_of(mask).for_each(|lane| results[lane] = partners(lane) & equal(lane));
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
