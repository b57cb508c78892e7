//! Runs the blocks of a launch on the calling thread: as compiled code whose warps keep step, or through the lane
//! scheduler, which drives the interpreter and all other compiled code.

mod access;
mod call;
mod code;
mod executable;
mod grid;
mod guard;
mod instrumented;
mod interpreter;
mod machine;
mod routines;
mod row;
mod scheduler;
mod site;
mod tiers;
mod warp;

pub use executable::Executable;
pub use grid::{Grid, Parked, Worker};
pub use guard::catch_faults;
pub use routines::{Services, flush_output};
pub use tiers::Engines;
