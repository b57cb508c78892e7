//! A decoded kernel.

use understudy_backend::lanes::LaneVector;
use understudy_ir::simt::fallback::DirectJump;
use understudy_ir::{Barrier, Trap};

use super::lanewise::MaskedCopy;
use super::micro_op::{MicroOp, SideTables};
use super::operand::{Area, Areas, Operand};
use crate::exec::{Buffer, ExecutionContext};

/// A kernel's SIMT fallback. The lane scheduler needs it under compiled code too, for its suspend points.
///
/// Its scratch memory has a flag for each basic block that says whether its warp-invariant part has run, then a spare
/// frame, then lane vectors.
pub struct Program {
    /// By program counter.
    pub(super) blocks: Vec<DecodedBlock>,
    pub(super) constants: Buffer,
    pub(super) tables: SideTables,
    /// The offset in scratch memory of the spare frame.
    pub(super) spare_frame: u32,
    /// The program counter at which threads start.
    pub start: u32,
    pub frame_bytes: u32,
    pub scratch_bytes: u32,
}

/// One basic block, in the order in which its parts run.
#[derive(Default)]
pub(super) struct DecodedBlock {
    /// What gives the same for every warp. The first warp to come runs these, and their results are kept.
    pub warp_invariant: Vec<MicroOp>,
    pub body: Vec<MicroOp>,
    /// From [`Area::Staged`] to the frame, where those differ.
    pub commits: Vec<MaskedMove>,
    /// From any other area to the frame, or out of the way of an edge's moves.
    pub spills: Vec<MaskedMove>,
    pub exit: BlockExit,
    /// Set if its one instruction waits for other threads. The interpreter then runs it only for a whole warp.
    pub suspend_point: Option<Box<DecodedSuspendPoint>>,
    /// Whether its backward edges wait for another thread to change memory.
    pub is_polling: bool,
}

#[derive(Default)]
pub(super) enum BlockExit {
    Jump(DecodedEdge),
    /// The edges for true and for false.
    Branch(Operand, [DecodedEdge; 2]),
    #[default]
    Exit,
    Trap(Trap),
}

pub(super) struct DecodedEdge {
    pub pc: u32,
    pub direct_jump: DirectJump,
    /// What binds the parameters of the target.
    pub moves: Vec<MaskedMove>,
}

/// Copies the active lanes of one lane vector to another.
#[derive(Clone, Copy)]
pub struct MaskedMove {
    pub(super) copy: MaskedCopy,
    pub(super) to: Operand,
    pub(super) from: Operand,
}

impl MaskedMove {
    /// # Safety
    /// `areas` must be those of the program that this is from.
    #[inline(always)]
    pub unsafe fn run(&self, areas: &Areas, mask: u32) {
        // SAFETY: the decoder gave the operands different vectors, of the type that it chose the copy for.
        unsafe { (self.copy)(areas.vector(self.to), areas.vector(self.from), mask) }
    }
}

/// An instruction that waits for other threads, decoded for the lane scheduler.
pub struct DecodedSuspendPoint {
    pub kind: SuspendKind,
    /// The arguments, then places for the results.
    pub operands: Box<[Operand]>,
    /// What puts the results in the frame.
    pub commits: Vec<MaskedMove>,
    /// Where lanes go afterwards.
    pub next: u32,
}

#[derive(Clone, Copy)]
pub enum SuspendKind {
    /// A warp collective with this call site. It waits for the member mask in its first argument, or else for the warp.
    Collective {
        site: u32,
        has_member_mask: bool,
    },
    Barrier(Barrier),
}

impl Program {
    #[inline]
    pub fn suspend_point(&self, pc: u32) -> Option<&DecodedSuspendPoint> {
        self.blocks[pc as usize].suspend_point.as_deref()
    }

    /// Whether lanes that went from one basic block to the other are waiting for another thread.
    pub fn polls(&self, from: u32, to: u32) -> bool {
        to <= from && self.blocks[from as usize].is_polling
    }

    /// The areas in which suspend points find their operands.
    #[inline]
    pub fn areas(&self, context: &ExecutionContext) -> Areas {
        self.areas_for(context, 0)
    }

    /// An argument of a suspend point, which is in the frame unless it is a constant.
    #[inline]
    pub fn argument(&self, context: &ExecutionContext, operand: Operand) -> LaneVector {
        operand.vector_in(if operand.is_in(Area::Frame) { context.frame() } else { self.constants.start() })
    }

    #[inline(always)]
    pub(super) fn areas_for(&self, context: &ExecutionContext, mask: u32) -> Areas {
        let spare_frame = context.scratch().wrapping_add(self.spare_frame as usize);
        Areas::new([
            (Area::Frame, context.frame()),
            (Area::Staged, if mask == u32::MAX { context.frame() } else { spare_frame }),
            (Area::Scratch, context.scratch()),
            (Area::Constants, self.constants.start()),
            (Area::Threads, context.warp_thread_indices().cast_mut().cast()),
        ])
    }
}
