//! Compiled code for kernels: which variants a kernel has, when each is compiled, and loading the result.
//!
//! A *variant* is a kernel's code for one shape of block. [`selection`] picks those of a launch, and [`tiering`] gets
//! them their code. Until it has, the launch is interpreted.

mod code;
pub mod loader;
mod selection;
mod tiering;
mod variant;
mod variant_set;

pub use code::{CompiledCode, ExecutionMode};
pub use selection::{CodeSelection, Tier};
pub use tiering::{Tiering, capped_target};
pub use variant::SLICE_STEPS;
pub use variant_set::VariantSet;
