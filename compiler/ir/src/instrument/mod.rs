//! Instrumentation: the calls that are put into a kernel so that the sanitizer can check it, or count its lines.
//!
//! An instrumentation point is an [`Intrinsic::Instrument`](crate::Intrinsic::Instrument) with a number, and the kernel's
//! [`Metadata`] says what each number means. Lowering places the points that need to see the PTX, and the pass in
//! [`insert`] the rest. Both engines run them as they do any intrinsic, so each check is written once. A kernel without
//! metadata has no points and costs nothing more.

mod accesses;
mod barriers;
mod bounds;
mod definedness;
mod insert;
mod metadata;
mod provenance;

pub use crate::effects::Action;
pub(crate) use insert::run;
pub use metadata::*;
