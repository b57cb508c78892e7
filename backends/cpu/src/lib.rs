//! The CPU as a CUDA device.

pub mod kernel;
