//! The checks of what the host does: its calls of the driver, the commands that it submits, and its exit.

mod allocations;
mod exit;
mod handles;
mod memcpy;
mod queue;
mod stream_races;

pub use queue::clock_of;
