//! The reasons for which the vectoriser gives up on a kernel.

use crate::Function;
use crate::analysis::Cfg;

/// Why a kernel needs the SIMT fallback. `understudy inspect` prints these words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Bailout {
    /// The CFG of the kernel, or of one of its regions, is irreducible.
    #[error("it has recursion, a very large function, or a loop with two entries")]
    Irreducible,
    /// A warp collective that cannot be a suspend point, such as an MMA, is in divergent code.
    #[error("lanes may wait at different warp operations")]
    DivergentCollective,
    /// Region formation would duplicate too much code, or make more regions than a resume point can name.
    #[error("it has too many paths between barriers")]
    TooLarge,
}

/// What rules the vectorised form out for every block shape, as far as can be told without making a plan.
pub fn bailout(prepared: &Function) -> Option<Bailout> {
    (!Cfg::new(prepared).reducible).then_some(Bailout::Irreducible)
}
