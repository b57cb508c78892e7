//! What the interpreter, compiled code and the builtins all stand on: the execution context, call sites and traps.
//!
//! This is the bottom layer of running a kernel. Of the rest of the crate it knows only the device's address space.

mod buffer;
mod call_site;
mod context;
mod float_mode;
mod instrumented;
mod launch_state;
mod reach;
pub mod traps;

pub use buffer::Buffer;
pub use call_site::CallSite;
pub use context::{BlockAddresses, BlockEnvironment, BlockHookCell, BoundSite, Builtin, KernelTables};
pub use context::{ExecResult, ExecutionContext, ThreadIndices};
pub use float_mode::FloatMode;
pub use instrumented::Instrumented;
pub use launch_state::{LaunchDevice, LaunchState};
pub use reach::AddressUse;
