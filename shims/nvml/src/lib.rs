//! The library that stands in for NVML, NVIDIA's management library.
//!
//! It describes the devices with the driver's own code, so the two cannot disagree, but it never starts the driver:
//! programs ask NVML precisely so that they can still `fork` or set `CUDA_VISIBLE_DEVICES` afterwards. What our
//! devices do not have, such as a temperature, is `NVML_ERROR_NOT_SUPPORTED`, which callers expect of any card.

// Functions have the names of the C API.
#![allow(non_snake_case)]

mod call;
mod device;
mod exports;
mod sys;
mod unsupported;
mod usage;

pub use device::{Architecture, DRIVER_RELEASE, Device, cuda_release};
