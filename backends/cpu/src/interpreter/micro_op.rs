//! A micro-op, which does one operation for a whole warp, and what it runs against.

use understudy_ir::{Op, Type};

use super::operand::{Areas, Operand};
use crate::exec::{ExecResult, ExecutionContext};

#[derive(Clone, Copy)]
pub struct MicroOp {
    pub handler: Handler,
    /// The result, which overlaps no other, then the arguments.
    pub operands: [Operand; 4],
    /// A constant, whose meaning is the handler's.
    pub immediate: u64,
    pub access: AccessInfo,
}

/// # Safety
/// The micro-op's operands must be lane vectors of the types that the handler was chosen for, in the activation's
/// areas.
pub type Handler = unsafe fn(&MicroOp, &mut Activation) -> ExecResult;

/// What a load or store needs besides its operands.
#[derive(Clone, Copy, Default)]
pub struct AccessInfo {
    /// What an index is multiplied by.
    pub scale: u32,
    /// The number of the instruction's call site.
    pub site: u32,
    pub line: u32,
    /// The size of one lane's whole access.
    pub bytes: u16,
    /// Where this micro-op's value lies in those bytes.
    pub element_offset: u16,
}

/// What does not fit in a micro-op, whose immediate is then an index into one of these.
#[derive(Default)]
pub struct SideTables {
    /// The operations that have no arguments, each with the type of its result.
    pub sources: Vec<(Op, Type)>,
    /// The operands of call sites, each site's together.
    pub site_operands: Vec<Operand>,
}

/// One run of a group of lanes through the interpreter.
pub struct Activation<'a, 'c> {
    pub areas: Areas,
    pub mask: u32,
    pub context: &'a mut ExecutionContext<'c>,
    pub tables: &'a SideTables,
}
