//! An entry in the table of instructions.

use crate::lower::context::LoweringContext;
use crate::lower::error::Result;

/// Emits the context's current instruction. It must take every modifier that it understands.
pub(in crate::lower) type LowerFn = for<'a, 'k> fn(&mut LoweringContext<'a, 'k>) -> Result<()>;

pub(in crate::lower) struct InstructionDef {
    /// The opcode, perhaps with modifiers that make it another instruction: `cp.async.wait_all`. Of the names that an
    /// instruction matches, the longest counts, and `lower` does not see the modifiers in it.
    pub name: &'static str,
    pub lower: LowerFn,
    /// It only computes registers from registers, so under a guard it can run anyway and keep or drop its results.
    pub is_pure: bool,
    /// What the documentation says of it, if anything.
    pub note: &'static str,
}

impl InstructionDef {
    pub const fn note(self, note: &'static str) -> InstructionDef {
        InstructionDef { note, ..self }
    }
}

/// An instruction that only computes registers from registers.
pub(super) const fn pure(name: &'static str, lower: LowerFn) -> InstructionDef {
    InstructionDef { name, lower, is_pure: true, note: "" }
}

/// An instruction that touches memory, other threads or the flow of control. A guard branches round it.
pub(super) const fn effectful(name: &'static str, lower: LowerFn) -> InstructionDef {
    InstructionDef { name, lower, is_pure: false, note: "" }
}
