//! The one integration test binary, with a module for each area. One binary links once.

mod api;
mod differential;
mod kernels;
mod memory;
mod sweeps;
