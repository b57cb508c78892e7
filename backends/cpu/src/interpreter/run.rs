//! The interpreter's loop.

use understudy_ir::abi::{self, FallbackExit};
use understudy_ir::simt::fallback::DirectJump;

use super::micro_op::{Activation, MicroOp};
use super::operand::Areas;
use super::program::{BlockExit, MaskedMove, Program};
use crate::exec::{ExecResult, ExecutionContext};

impl Program {
    /// Forgets the warp-invariant results. The scratch memory may since have served another thread block.
    ///
    /// # Safety
    /// The context must have scratch memory of this program's size.
    pub unsafe fn reset_scratch(&self, context: &ExecutionContext) {
        // SAFETY: the scratch memory starts with a byte for each basic block.
        unsafe { context.scratch().write_bytes(0, self.blocks.len()) }
    }

    /// Does what [`abi::FALLBACK_ENTRY`] does, and also stops when `fuel`, a count of steps, is used up.
    ///
    /// # Safety
    /// The context must be for this program's kernel, have a frame of its size, and have been given to
    /// [`Program::reset_scratch`].
    #[inline]
    pub unsafe fn run(
        &self,
        context: &mut ExecutionContext,
        mut pc: u32,
        mask: u32,
        limit: u32,
        fuel: &mut i64,
    ) -> ExecResult<FallbackExit> {
        let invariants_have_run = context.scratch().cast::<bool>();
        let is_whole_warp = mask == u32::MAX;
        let mut activation = Activation { areas: self.areas_for(context, mask), mask, context, tables: &self.tables };
        // Two comparisons with variables are quicker than a match on the edge.
        let stop_at = [DirectJump::Never, if is_whole_warp { DirectJump::Never } else { DirectJump::WholeWarp }];
        loop {
            let block = &self.blocks[pc as usize];
            *fuel -= block.body.len() as i64 + 1;
            // SAFETY: the areas have the sizes that the decoder worked out, and it gave each operand a vector of the
            // right type in them. `reset_scratch` has initialised the flags.
            unsafe {
                if !block.warp_invariant.is_empty() && !invariants_have_run.add(pc as usize).replace(true) {
                    run_micro_ops(&block.warp_invariant, &mut activation)?;
                }
                run_micro_ops(&block.body, &mut activation)?;
                let areas = &activation.areas;
                if !is_whole_warp {
                    run_moves(&block.commits, areas, mask);
                }
                run_moves(&block.spills, areas, mask);
                let edge = match &block.exit {
                    BlockExit::Exit => return Ok(FallbackExit { pcs: [abi::EXITED; 2], masks: [mask, 0], from: pc }),
                    BlockExit::Trap(trap) => return Err(activation.context.trap_fault(*trap, mask)),
                    BlockExit::Jump(edge) => edge,
                    BlockExit::Branch(condition, [yes, no]) => match areas.vector(*condition).predicates() & mask {
                        0 => no,
                        taken if taken == mask => yes,
                        taken => {
                            run_moves(&yes.moves, areas, taken);
                            run_moves(&no.moves, areas, mask & !taken);
                            return Ok(FallbackExit { pcs: [yes.pc, no.pc], masks: [taken, mask & !taken], from: pc });
                        }
                    },
                };
                run_moves(&edge.moves, areas, mask);
                if stop_at.contains(&edge.direct_jump) || edge.pc >= limit || *fuel < 0 {
                    return Ok(FallbackExit { pcs: [edge.pc; 2], masks: [mask, 0], from: pc });
                }
                pc = edge.pc;
            }
        }
    }
}

/// # Safety
/// The activation must be one of the program that the micro-ops are from.
#[inline(always)]
unsafe fn run_micro_ops(micro_ops: &[MicroOp], activation: &mut Activation) -> ExecResult {
    for micro_op in micro_ops {
        // SAFETY: the decoder chose the handler for the types of these operands.
        unsafe { (micro_op.handler)(micro_op, activation) }?;
    }
    Ok(())
}

/// # Safety
/// The areas must be those of the program that the moves are from.
#[inline(always)]
unsafe fn run_moves(moves: &[MaskedMove], areas: &Areas, mask: u32) {
    for masked_move in moves {
        // SAFETY: the areas are those of its program.
        unsafe { masked_move.run(areas, mask) };
    }
}
