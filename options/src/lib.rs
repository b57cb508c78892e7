//! Understudy's settings and its messages to the user.
//!
//! Every setting is one row of [`settings`]. The library reads the rows' variables and the command turns the same rows
//! into flags, so the bare library can do all that the command can and the two cannot drift apart.

#![forbid(unsafe_code)]

pub mod checks;
pub mod clients;
mod gpu;
pub mod launch_counter;
pub mod layers;
pub mod message;
pub mod nvidia;
mod options;
mod settings;
pub mod sources;
mod values;

pub use gpu::{GpuModel, Multiprocessor};
pub use options::Options;
pub use settings::{BadValue, Setting, settings};
pub use values::{Backend, Bytes, ComputeCapability, CpuFeatures, Engine};
