//! One variant of a kernel, and its hotness.
//!
//! Costs are counted in the interpreter's steps, so the same program starts the same compiles on any machine. Test
//! suites launch thousands of tiny kernels once each, and those should never start a compiler.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock};

use understudy_backend::Launch;
use understudy_ir::{BlockShape, LANES};

use super::code::CompiledCode;
use crate::prepared::PreparedKernel;

/// How many steps a block is interpreted for before it reports them and looks for compiled code.
pub const SLICE_STEPS: u64 = 300_000;
/// About as many steps as can be interpreted while the cache is asked for a small kernel.
const CACHE_LOOKUP_STEPS: u64 = 50_000;
/// The same while a compiler starts.
const COMPILER_START_STEPS: u64 = 4_000_000;
/// The same while it works on one instruction.
const STEPS_PER_INSTRUCTION: u64 = 80_000;
/// A variant is hot once it has cost its compile divided by this. Waiting for the whole would suit a program that stops
/// for the compiler; ours goes on meanwhile, and the result serves later runs too.
const EAGERNESS: u64 = 8;

/// A kernel's code for one shape of block, whether or not it has been compiled yet.
pub struct Variant {
    pub(super) prepared: Arc<PreparedKernel>,
    /// `None` for the SIMT fallback, which runs any.
    pub(super) shape: Option<BlockShape>,
    /// Or why it cannot be compiled.
    pub(super) code: OnceLock<Result<CompiledCode, String>>,
    pub(super) cache_lookup: Once,
    /// The steps of work that its code would have done faster.
    hotness: AtomicU64,
}

impl Variant {
    pub(super) fn new(prepared: Arc<PreparedKernel>, shape: Option<BlockShape>) -> Variant {
        Variant { prepared, shape, code: OnceLock::new(), cache_lookup: Once::new(), hotness: AtomicU64::new(0) }
    }

    pub fn code(&self) -> Option<&CompiledCode> {
        self.code.get()?.as_ref().ok()
    }

    /// About as many steps as can be interpreted in the time that compiling it takes.
    pub(super) fn compile_cost(&self) -> u64 {
        COMPILER_START_STEPS + STEPS_PER_INSTRUCTION * self.prepared.instructions
    }

    /// Whether, even after this launch, it is sure to have cost less than asking the cache would.
    pub(super) fn stays_below_lookup_threshold(&self, launch: &Launch) -> bool {
        let warps_per_block = launch.block.iter().product::<u32>().div_ceil(LANES as u32);
        let warps = launch.grid.into_iter().map(u64::from).fold(warps_per_block.into(), u64::saturating_mul);
        let allowance = CACHE_LOOKUP_STEPS.saturating_sub(self.hotness.load(Ordering::Relaxed));
        !self.prepared.has_loops && warps.saturating_mul(self.prepared.instructions + 1) < allowance
    }

    /// Gives true to the one caller whose steps make it hot.
    pub(super) fn add_hotness(&self, steps: u64) -> bool {
        let threshold = self.compile_cost() / EAGERNESS;
        // Once it is hot, threads only read the counter, and so do not contend for it.
        if steps == 0 || self.hotness.load(Ordering::Relaxed) >= threshold {
            return false;
        }
        let before = self.hotness.fetch_add(steps, Ordering::Relaxed);
        before < threshold && before + steps >= threshold
    }
}
