//! The interpreter: the reference for every other engine, and the tier in which a kernel starts.
//!
//! It runs the SIMT fallback as call-threaded code. Each basic block is decoded ahead into *micro-ops*, each of which
//! does one operation for a whole warp; running one is a *step*, the unit in which costs are counted. Micro-ops compute
//! all lanes. Only copies into the frame, and accesses to memory, heed the mask.
//!
//! Invariant: between basic blocks the frame is as the compiled SIMT fallback has it, so that compiled code can take
//! over at any of them (on-stack replacement).

mod combine;
mod decode;
mod lanewise;
mod memory;
mod micro_op;
mod multiversion;
mod operand;
mod program;
mod run;
mod runtime;
mod simd;

pub use lanewise::baseline_masked_copy;
pub use operand::Areas;
pub use program::{DecodedSuspendPoint, Program, SuspendKind};
