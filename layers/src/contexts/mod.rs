//! Follows which contexts exist.
//!
//! A context that is destroyed takes its memory and events with it, and NVIDIA's driver crashes when it is handed a
//! dead event. So every layer that keeps such things has to hear of it. The other layers read [`registry`], and
//! [`lifecycle`] keeps it up to date and notifies them.

pub mod lifecycle;
pub mod registry;
