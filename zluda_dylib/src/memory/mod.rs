//! The memory entry points.
//!
//! Those that have a predecessor in [`crate::legacy`] work only in a context of today's kind, and check that first.

mod allocate;
mod array;
mod batch;
mod common;
mod managed;
mod memcpy;
mod memset;
mod pointer;
mod pool;
mod sharing;
mod submission;
mod virtual_memory;
mod widen;

pub use common::cleared;
pub use submission::Submission;
pub(crate) use widen::{widen_2d, widen_3d};
