//! The intrinsics that give every lane the same number.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use understudy_backend::lanes::Operands;

pub fn give(operands: &mut Operands, result: u64) {
    for lane in operands.lanes() {
        operands.set_result(0, lane, result);
    }
}

/// `%globaltimer`: the time since 1970, by a clock that never goes back.
pub fn nanoseconds() -> u64 {
    struct Origin {
        instant: Instant,
        since_epoch: u64,
    }
    static ORIGIN: LazyLock<Origin> = LazyLock::new(|| Origin {
        instant: Instant::now(),
        since_epoch: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64),
    });
    ORIGIN.since_epoch + ORIGIN.instant.elapsed().as_nanos() as u64
}
