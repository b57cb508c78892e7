//! Uniformity analysis, also called divergence analysis: how each value differs between the lanes of a warp.
//!
//! A value is *uniform* if all active lanes have the same, *affine* if it is a base plus a stride for each bit of the
//! lane's number, and otherwise *varying*. The first two stay in scalar registers, a branch on a uniform condition
//! stays a branch, and an affine address needs no gather or scatter.
//!
//! The usual analysis has one stride, from each lane to the next. A stride for each bit also describes a warp that
//! spans several rows of a block, and `lane % 4` or `lane / 8`. In a block of 16 by 16 threads, lanes 0 to 15 are one
//! row and lanes 16 to 31 the next:
//!
//! ```text
//!                                       lane bit:  0  1   2   3   4
//! t = 32 * warp + lane                  affine     1  2   4   8  16
//! x = t & 15                            affine     1  2   4   8   0
//! y = t >> 4                            affine     0  0   0   0   1
//! n = parameter                         uniform
//! i = y * n + x                         affine     1  2   4   8   ?     known only at run time
//! p = base + 4 * sign_extend(i)         affine     4  8  16  32   ?     unless i wrapped between two lanes
//! v = load p                            varying
//! ```
//!
//! So the load is two vectors of 16 consecutive words, some distance apart.

mod affine;
mod lattice;
mod solver;
mod transfer;

pub use affine::{Affine, LANE_BITS};
pub use lattice::Uniformity;
pub use solver::analyse;
pub use transfer::uniformity_within_block;
