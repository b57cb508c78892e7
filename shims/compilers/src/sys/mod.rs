//! What depends on glibc's dynamic loader and on the processor.

mod exports;
pub mod loader;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;
