//! Runs the blocks of a launch on the calling thread: as compiled code in the fast form, or through the lane scheduler,
//! which drives either the interpreter or compiled code in the general form.

mod access;
mod call;
mod executable;
mod grid;
mod guard;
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
pub use routines::{Services, flush_output};
pub use tiers::Engines;
