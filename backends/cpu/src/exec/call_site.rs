//! Call sites: the instructions that both engines hand to the runtime, a warp at a time.

use smallvec::SmallVec;
use understudy_ir::effects::MemoryAccess;
use understudy_ir::{Function, Instruction, Op, Type};

/// All that a builtin needs to know of its instruction.
pub struct CallSite {
    pub op: Op,
    pub args: SmallVec<[Type; 8]>,
    pub results: SmallVec<[Type; 8]>,
    /// From the table of effects, which is too slow to ask at every call.
    pub access: Option<MemoryAccess>,
    pub line: u32,
}

impl CallSite {
    pub fn new(function: &Function, inst: &Instruction) -> CallSite {
        CallSite {
            op: inst.op,
            args: function.types(&inst.args),
            results: function.types(&inst.results),
            access: inst.op.effects().access(),
            line: inst.line,
        }
    }

    /// How many lane vectors a call has: the arguments, then the results.
    pub fn operand_count(&self) -> usize {
        self.args.len() + self.results.len()
    }
}
