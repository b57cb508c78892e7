//! Tier selection: the code that one launch runs, which may improve while it does.

use std::sync::Arc;

use understudy_backend::{Fault, Launch};
use understudy_ir::LANES;
use understudy_options::Engine;
use understudy_options::message::say_once;

use super::code::CompiledCode;
use super::variant::{SLICE_STEPS, Variant};
use super::variant_set::VariantSet;
use crate::prepared::{PreparedKernel, cannot_run};

/// However large the kernel, a block that has been interpreted for this long is a long one.
const LONG_BLOCK_STEPS: u64 = 100 * SLICE_STEPS;

/// One of a launch's two variants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Preferred,
    Generic,
}

pub struct CodeSelection {
    variants: Arc<VariantSet>,
    preferred: Arc<Variant>,
    /// Whatever code the cache had for this is used until the preferred variant has its own.
    generic: Option<Arc<Variant>>,
    warps_per_block: u64,
}

impl CodeSelection {
    /// This waits for the compiler under `--engine jit`, and for a kernel that gdb is to stop in.
    pub fn new(variants: &Arc<VariantSet>, launch: &Launch) -> Result<CodeSelection, Fault> {
        let prepared = variants.prepared();
        let tiering = &variants.tiering;
        let preferred = variants.preferred(launch.block);
        let mut generic = None;
        match tiering.engine {
            Engine::Interpreter => {}
            Engine::Jit => tiering.compile(&preferred).map_err(|why| cannot_run(prepared.name(), why))?,
            Engine::Auto if prepared.kernel.line_table.is_some() => {
                if let Err(why) = tiering.compile(&preferred) {
                    say_once(format_args!("gdb cannot stop in kernels, because {why}"));
                }
            }
            Engine::Auto if preferred.stays_below_lookup_threshold(launch) => {}
            Engine::Auto => {
                tiering.load_from_cache(&preferred);
                if preferred.code().is_none() && prepared.specialises {
                    tiering.load_from_cache(generic.insert(variants.generic(launch.block)));
                }
            }
        }
        let warps_per_block = launch.block.iter().product::<u32>().div_ceil(LANES as u32).into();
        Ok(CodeSelection { variants: Arc::clone(variants), preferred, generic, warps_per_block })
    }

    #[inline]
    pub fn prepared(&self) -> &PreparedKernel {
        self.variants.prepared()
    }

    #[inline]
    pub fn code(&self, tier: Tier) -> Option<&CompiledCode> {
        match tier {
            Tier::Preferred => self.preferred.code(),
            Tier::Generic => self.generic.as_ref()?.code(),
        }
    }

    /// The best code that there is so far.
    #[inline]
    pub fn best(&self) -> Option<(Tier, &CompiledCode)> {
        [Tier::Preferred, Tier::Generic].into_iter().find_map(|tier| Some((tier, self.code(tier)?)))
    }

    /// Counts blocks that ran as compiled code. If that was generic, they make the preferred variant hotter.
    #[inline]
    pub fn count_compiled_blocks(&self, blocks: u32) {
        if self.preferred.code().is_none() {
            self.count_interpreted_steps(u64::from(blocks) * self.warps_per_block * self.prepared().instructions);
        }
    }

    pub fn count_interpreted_steps(&self, steps: u64) {
        self.variants.tiering.add_hotness(&self.preferred, steps);
    }

    /// The SIMT fallback, if a block that has been interpreted for so many steps should have it compiled. That is the
    /// only form which a block can change to on its way, and it is worth that once the block alone has cost a compile.
    pub fn fallback_for_long_block(&self, steps: u64) -> Option<Arc<Variant>> {
        if steps < self.preferred.compile_cost().min(LONG_BLOCK_STEPS) {
            return None;
        }
        let fallback = self.variants.fallback();
        self.variants.tiering.add_hotness(&fallback, fallback.compile_cost());
        Some(fallback)
    }
}
