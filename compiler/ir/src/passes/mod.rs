//! The passes between lowering and the engines.

pub mod fuse;
pub mod nan;
