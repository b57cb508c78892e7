//! The one integration test binary, with a module for each area. One binary links once.

mod api;
mod builds;
mod checks;
mod clients;
mod command;
mod conformance;
mod differential;
mod distribution;
mod gpu_use;
mod guest;
mod hip;
mod hosts;
mod kernels;
mod layers;
mod limits;
mod loading;
mod memory;
mod messages;
mod ordinary;
mod packages;
mod probes;
mod pytorch;
mod samples;
mod sweeps;
mod targets;
mod tiers;
