//! The one integration test binary, with a module for each area. One binary links once.

mod api;
mod clients;
mod command;
mod conformance;
mod differential;
mod kernels;
mod loading;
mod memory;
mod messages;
mod samples;
mod sweeps;
mod tiers;
