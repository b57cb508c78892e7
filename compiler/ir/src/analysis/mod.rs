//! Facts about a function that passes and engines share.

mod cas_loops;
mod cfg;
mod liveness;
mod polling;

pub use cfg::Cfg;
pub use liveness::live_in;
pub use polling::polling_blocks;
