//! The interpreter: the reference for every other engine, and the tier in which a kernel starts.
//!
//! It runs the general form's blocks, decoded ahead into steps that each do one operation for a whole warp. Steps compute
//! all lanes; only copies into the frame, and accesses to memory, heed the mask. Invariant: between blocks the frame is
//! as compiled code in the general form has it, so that can take over at any block.

mod combine;
mod decode;
mod lanewise;
mod memory;
mod runtime;
mod step;
mod vectors;

use understudy_ir::abi::{self, Stop};
use understudy_ir::simt::fallback::Onward;
use understudy_ir::{Barrier, Op, Trap, Type};

use super::machine::{Machine, Outcome};
use super::row::{Buffer, Row};
use super::site::Site;
use lanewise::Blend;
use step::{Area, Running, Step};
pub use step::{Areas, Operand};

/// What copies some lanes of a row of this type, on any CPU.
pub fn blend(ty: Type) -> Blend {
    lanewise::blend(ty).plain
}

/// Copies the active lanes of one row to another.
#[derive(Clone, Copy)]
pub struct Move {
    blend: Blend,
    to: Operand,
    from: Operand,
}

impl Move {
    /// # Safety
    /// `areas` must be those of the program that this is from.
    #[inline(always)]
    pub unsafe fn run(&self, areas: &Areas, mask: u32) {
        // SAFETY: the decoder gave both operands rows of the type that it chose the handler for.
        unsafe { (self.blend)(areas.row(self.to), areas.row(self.from), mask) }
    }
}

struct Edge {
    pc: u32,
    onward: Onward,
    moves: Vec<Move>,
}

#[derive(Default)]
enum End {
    Jump(Edge),
    Branch(Operand, [Edge; 2]),
    #[default]
    Exit,
    Trap(Trap),
}

/// An operation that waits for other threads, decoded for the scheduler.
pub struct SuspendPoint {
    pub kind: WaitKind,
    /// The arguments, then scratch rows for the results.
    pub operands: Box<[Operand]>,
    /// What puts the results in the frame.
    pub moves: Vec<Move>,
    /// Where lanes go afterwards.
    pub next: u32,
}

pub enum WaitKind {
    /// For the lanes in the mask that is the first argument.
    Lanes(Site),
    /// For the whole warp.
    Warp(Site),
    Barrier(Barrier),
}

/// One block, in the order in which its parts run.
#[derive(Default)]
struct Code {
    /// What gives the same for every warp. The first warp to come runs these, and their rows are kept.
    once: Vec<Step>,
    steps: Vec<Step>,
    /// From [`Area::Staged`] to the frame, where those differ.
    commits: Vec<Move>,
    saves: Vec<Move>,
    end: End,
    /// Then the steps are only for a whole warp.
    wait: Option<Box<SuspendPoint>>,
    is_polling: bool,
}

/// A kernel in the general form. The scheduler needs it under compiled code too, for its waits.
///
/// Its scratch memory, at [`abi::Context::rows`], has a byte for each block that says whether its `once` has run, then
/// a spare frame, then rows.
pub struct Program {
    blocks: Vec<Code>,
    constants: Buffer,
    sources: Vec<(Op, Type)>,
    site_operands: Vec<Operand>,
    spare_frame: u32,
    /// The program counter at which threads start.
    pub start: u32,
    pub frame_bytes: u32,
    pub scratch_bytes: u32,
}

impl Program {
    #[inline]
    pub fn wait(&self, pc: u32) -> Option<&SuspendPoint> {
        self.blocks[pc as usize].wait.as_deref()
    }

    /// Whether lanes that went from one block to the other are waiting for another thread.
    pub fn polls(&self, from: u32, to: u32) -> bool {
        to <= from && self.blocks[from as usize].is_polling
    }

    /// The areas in which [`SuspendPoint`]s find their operands.
    #[inline]
    pub fn areas(&self, machine: &Machine) -> Areas {
        self.areas_for(machine, 0)
    }

    /// An argument of a [`SuspendPoint`], which is in the frame unless it is a constant.
    #[inline]
    pub fn argument(&self, machine: &Machine, operand: Operand) -> Row {
        operand.row_in(if operand.is_in(Area::Frame) {
            machine.context.frame as *mut u8
        } else {
            self.constants.start()
        })
    }

    #[inline(always)]
    fn areas_for(&self, machine: &Machine, mask: u32) -> Areas {
        let (frame, scratch) = (machine.context.frame as *mut u8, machine.context.rows as *mut u8);
        let threads = machine.threads.as_ptr().wrapping_add(machine.context.warp as usize);
        Areas::new([
            (Area::Frame, frame),
            (Area::Staged, if mask == u32::MAX { frame } else { scratch.wrapping_add(self.spare_frame as usize) }),
            (Area::Scratch, scratch),
            (Area::Constants, self.constants.start()),
            (Area::Threads, threads.cast_mut().cast()),
        ])
    }

    /// Forgets what warps have shared. The scratch memory may since have served another block of threads.
    ///
    /// # Safety
    /// The machine must have scratch memory of this program's size.
    pub unsafe fn enter(&self, machine: &Machine) {
        // SAFETY: the caller's promise.
        unsafe { (machine.context.rows as *mut u8).write_bytes(0, self.blocks.len()) }
    }

    /// Does what [`abi::FALLBACK_ENTRY`] does, and also stops when `fuel`, a count of steps, is used up.
    ///
    /// # Safety
    /// The machine must have a frame of this program's size, and have been given to [`Program::enter`]. Its guard must
    /// be running, and the caller must own nothing, since a fault leaves the guard.
    #[inline]
    pub unsafe fn run(
        &self,
        machine: &mut Machine,
        mut pc: u32,
        mask: u32,
        limit: u32,
        fuel: &mut i64,
    ) -> Outcome<Stop> {
        let has_run = machine.context.rows as *mut bool;
        let mut warp = Running { areas: self.areas_for(machine, mask), mask, machine, program: self };
        let stop_at = if mask == u32::MAX { [Onward::Never; 2] } else { [Onward::Never, Onward::WholeWarp] };
        loop {
            let code = &self.blocks[pc as usize];
            *fuel -= code.steps.len() as i64 + 1;
            // SAFETY: the caller's promise, and the decoder's that operands are rows of the right types.
            unsafe {
                if !code.once.is_empty() && !has_run.add(pc as usize).replace(true) {
                    code.once.iter().for_each(|step| (step.run)(step, &mut warp));
                }
                code.steps.iter().for_each(|step| (step.run)(step, &mut warp));
                let copy = |moves: &[Move], lanes: u32| moves.iter().for_each(|copy| copy.run(&warp.areas, lanes));
                if mask != u32::MAX {
                    copy(&code.commits, mask);
                }
                copy(&code.saves, mask);
                let edge = match &code.end {
                    End::Exit => return Ok(Stop { pcs: [abi::EXITED; 2], masks: [mask, 0], from: pc }),
                    End::Trap(trap) => return Err(warp.machine.trap(*trap, mask)),
                    End::Jump(edge) => edge,
                    End::Branch(condition, [yes, no]) => match warp.areas.row(*condition).predicates() & mask {
                        0 => no,
                        taken if taken == mask => yes,
                        taken => {
                            copy(&yes.moves, taken);
                            copy(&no.moves, mask & !taken);
                            return Ok(Stop { pcs: [yes.pc, no.pc], masks: [taken, mask & !taken], from: pc });
                        }
                    },
                };
                copy(&edge.moves, mask);
                if stop_at.contains(&edge.onward) || edge.pc >= limit || *fuel < 0 {
                    return Ok(Stop { pcs: [edge.pc; 2], masks: [mask, 0], from: pc });
                }
                pc = edge.pc;
            }
        }
    }
}
