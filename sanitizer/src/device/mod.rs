//! The checks of kernels: the runtime behind their [instrumentation points](understudy_ir::instrument).
//!
//! The back end calls `hooks`, which make a `context` for the running warp and hand it to the `checks`. Those work on what
//! is known of the `launch`, on the `state` of the block, and on the shadow memory of regions.
//!
//! Nothing here follows a kernel's addresses, so nothing here can fault. A finding ends the launch only if the access could
//! harm the process, or if there is no way to go on.

mod access;
mod checks;
mod context;
mod hooks;
mod launch;
mod state;

pub use hooks::SanitizedLaunch;
