//! The two ways in which a CPU runs the threads of a prepared kernel, as plans that an engine only has to follow.
//!
//! The [vectorised form](vectorised) settles at compile time how the lanes of a warp diverge and reconverge. The
//! [SIMT fallback](fallback) leaves that to a scheduler with a program counter for each lane, and so runs any kernel.

pub mod fallback;
pub mod vectorised;
