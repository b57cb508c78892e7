//! Facts about a function that passes and engines share.

mod flow;
mod liveness;
mod polling;
mod retries;

pub use flow::Flow;
pub use liveness::live_in;
pub use polling::polling_blocks;
