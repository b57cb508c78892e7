//! Facts about a function that passes and engines share.

mod cfg;
mod liveness;
mod polling;
mod retries;

pub use cfg::Cfg;
pub use liveness::live_in;
pub use polling::polling_blocks;
