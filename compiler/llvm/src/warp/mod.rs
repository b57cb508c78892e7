//! Emits the instructions of a basic block for one warp, keeping each value in the cheapest representation that its
//! uniformity allows.
//!
//! Invariant: at least one lane of the mask is active, so what is uniform may be loaded or divided as a scalar. Inactive
//! lanes compute unspecified values, which never reach memory.
//!
//! [`WarpEmitter`] is defined in `emitter`, and each other module adds the methods for one job. `instruction` dispatches
//! on the operation, and `memory` chooses among the ways to load and store.

mod access;
mod address;
mod affine;
mod anchor;
mod call_site;
mod checks;
mod coalesce;
mod collective;
mod combine;
mod device_window;
mod emitter;
mod gather_scatter;
mod instruction;
mod interleaved;
mod masked_store;
mod memory;
mod repr;
mod special;

pub use emitter::{WarpEmitter, WarpPosition};
pub use repr::{AffineValue, ValueRepr};
