//! The CPU as a CUDA device.
