//! Times short calls of the driver in turns with a peer, and keeps the best round of each.

use std::time::{Duration, Instant};

/// Short enough that some rounds are not interrupted, even on a busy machine.
const ROUND: Duration = Duration::from_micros(200);
const EACH_ROW: Duration = Duration::from_millis(700);

pub const EMPTY_KERNEL: &std::ffi::CStr = c".version 7.0\n.target sm_50\n.address_size 64\n.entry empty() { ret; }";

/// Calls the driver and expects success.
macro_rules! cu {
    ($driver:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: every pointer here is to a live buffer of the size that the call is given.
        understudy_testkit::check(unsafe { $driver.$name($($argument),*) })
    };
}

pub(crate) use cu;

/// Seconds for one call of `body`.
fn round(body: &mut impl FnMut()) -> f64 {
    let (started, mut calls, mut batch) = (Instant::now(), 0, 1);
    while started.elapsed() < ROUND {
        (0..batch).for_each(|_| body());
        (calls, batch) = (calls + batch, batch + batch / 4 + 1);
    }
    started.elapsed().as_secs_f64() / f64::from(calls)
}

pub struct Row {
    pub name: &'static str,
    pub ours: f64,
    pub peer_name: &'static str,
    pub peer: f64,
}

pub fn compare(name: &'static str, mut ours: impl FnMut(), peer_name: &'static str, mut peer: impl FnMut()) -> Row {
    let start = Row { name, ours: f64::INFINITY, peer_name, peer: f64::INFINITY };
    let started = Instant::now();
    (0..).take_while(|_| started.elapsed() < EACH_ROW).fold(start, |row, _| Row {
        ours: row.ours.min(round(&mut ours)),
        peer: row.peer.min(round(&mut peer)),
        ..row
    })
}
