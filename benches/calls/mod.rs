//! Times a short call of the driver and a baseline in alternating rounds, and keeps the best round of each.

use std::time::{Duration, Instant};

/// Short enough that some rounds are not interrupted, even on a busy machine.
const ROUND: Duration = Duration::from_micros(200);
/// How long the rounds of one comparison go on.
const COMPARISON: Duration = Duration::from_millis(700);

pub const EMPTY_KERNEL: &std::ffi::CStr = c".version 7.0\n.target sm_50\n.address_size 64\n.entry empty() { ret; }";

/// Calls the driver and expects success.
macro_rules! cu {
    ($driver:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: every pointer here is to a live buffer of the size that the call is given.
        understudy_testkit::check(unsafe { $driver.$name($($argument),*) })
    };
}

pub(crate) use cu;

/// Calls `body` for one round, and gives the mean seconds of a call. Batches grow, so that the clock is read seldom.
fn round(body: &mut impl FnMut()) -> f64 {
    let started = Instant::now();
    let mut calls = 0;
    let mut batch = 1;
    while started.elapsed() < ROUND {
        for _ in 0..batch {
            body();
        }
        calls += batch;
        batch += batch / 4 + 1;
    }
    started.elapsed().as_secs_f64() / f64::from(calls)
}

/// The best seconds for one call, of ours and of the baseline.
pub struct Comparison {
    pub name: &'static str,
    pub ours: f64,
    pub peer_name: &'static str,
    pub peer: f64,
}

pub fn compare(
    name: &'static str,
    mut ours: impl FnMut(),
    peer_name: &'static str,
    mut peer: impl FnMut(),
) -> Comparison {
    let mut best = Comparison { name, ours: f64::INFINITY, peer_name, peer: f64::INFINITY };
    let started = Instant::now();
    while started.elapsed() < COMPARISON {
        best.ours = best.ours.min(round(&mut ours));
        best.peer = best.peer.min(round(&mut peer));
    }
    best
}
