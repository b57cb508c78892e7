//! The two ways in which a CPU runs a prepared kernel, as plans that an engine only has to follow.

pub mod fallback;
pub mod vectorised;
