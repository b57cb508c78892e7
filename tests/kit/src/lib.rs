//! What Understudy's tests and benchmarks share: where the product and the tools are, building CUDA programs, and
//! running things with a time limit.
//!
//! Everything here panics with a plain message when something is missing, because a missing tool must fail a test
//! and never skip it.

pub mod arm;
mod built;
pub mod conformance;
pub mod cross;
pub mod distribution;
mod driver;
pub mod hip;
mod isolate;
mod nvcc;
mod process;
mod product;
mod sys;
mod tools;
pub mod windows;

pub use driver::{Driver, check};
pub use isolate::{isolated, isolated_with};
pub use nvcc::{Nvcc, Product};
pub use process::{ProcessOutput, Run, TIME_LIMIT};
pub use product::{ENGINES, command, files_in, library, library_dir, repository, understudy, with_test_settings};
pub use tools::{PYTHONS, Tool, client_environment, lock, tools_dir};
