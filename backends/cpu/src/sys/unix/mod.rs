//! What this crate needs from Linux.

pub mod convention;
pub mod debugger;
pub mod machine;
pub mod pages;
pub mod profiler;
pub mod shared_file;
pub mod threads;
