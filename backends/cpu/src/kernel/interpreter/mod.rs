//! The interpreter: the reference for every other engine, and the tier in which a kernel starts.
//!
//! It runs the general form's blocks, decoded ahead into steps that each do one operation for a whole warp. Steps compute
//! all lanes into scratch rows; only copies into the frame, and accesses to memory, heed the mask.

mod decode;
mod lanewise;

use std::sync::atomic::{Ordering, compiler_fence, fence};

use smallvec::SmallVec;
use understudy_ir::abi::{self, Stop};
use understudy_ir::{Barrier, Op, Scope, Special, Trap, Type};

use super::machine::{Machine, Outcome};
use super::row::{Buffer, Row};
use super::site::Site;
pub use lanewise::{Blend, blend};

/// Where a row is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    area: Area,
    offset: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    Frame,
    Scratch,
    Constants,
}

/// The start of each [`Area`], for the running warp.
#[derive(Clone, Copy)]
pub struct Areas([*mut u8; 3]);

impl Areas {
    #[inline(always)]
    pub fn row(&self, operand: Operand) -> Row {
        Row(self.0[operand.area as usize].wrapping_add(operand.offset as usize))
    }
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

enum Step {
    /// The result, then the arguments.
    Pure(lanewise::Handler, [Operand; 4]),
    Move(Move),
    /// An operation that has no arguments.
    Source(Op, Type, Operand),
    Site(u32, Box<[Operand]>),
    Fence(Scope),
}

struct Edge {
    pc: u32,
    is_direct: bool,
    moves: Vec<Move>,
}

enum End {
    Jump(Edge),
    Branch(Operand, [Edge; 2]),
    Exit,
    Trap(Trap),
}

/// An operation that waits for other threads, decoded for the scheduler.
pub struct Wait {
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

enum Code {
    Steps(Vec<Step>, End),
    Wait(Wait),
}

/// A kernel in the general form. The scheduler needs it under compiled code too, for its waits.
pub struct Program {
    blocks: Vec<Code>,
    polling: Vec<bool>,
    constants: Buffer,
    /// The program counter at which threads start.
    pub start: u32,
    pub frame_bytes: u32,
    pub scratch_bytes: u32,
}

impl Program {
    #[inline]
    pub fn wait(&self, pc: u32) -> Option<&Wait> {
        if let Code::Wait(wait) = &self.blocks[pc as usize] { Some(wait) } else { None }
    }

    /// Whether lanes that went from one block to the other are waiting for another thread.
    pub fn polls(&self, from: u32, to: u32) -> bool {
        to <= from && self.polling[from as usize]
    }

    /// The scratch rows are at [`abi::Context::rows`].
    pub fn areas(&self, machine: &Machine) -> Areas {
        Areas([machine.context.frame as *mut u8, machine.context.rows as *mut u8, self.constants.start()])
    }

    /// Does what [`abi::GENERAL_ENTRY`] does, and also stops when `fuel`, a count of steps, is used up.
    ///
    /// # Safety
    /// The machine must have a frame and scratch rows of this program's sizes, and its guard must be running.
    pub unsafe fn run(
        &self,
        machine: &mut Machine,
        mut pc: u32,
        mask: u32,
        limit: u32,
        fuel: &mut i64,
    ) -> Outcome<Stop> {
        let areas = self.areas(machine);
        loop {
            let Code::Steps(steps, end) = &self.blocks[pc as usize] else { unreachable!("waits are the scheduler's") };
            *fuel -= steps.len() as i64 + 1;
            // SAFETY: the caller's promise, and the decoder's that operands are rows of the right types.
            unsafe {
                steps.iter().try_for_each(|step| step.run(machine, &areas, mask))?;
                let take = |edge: &Edge, lanes: u32| edge.moves.iter().for_each(|copy| copy.run(&areas, lanes));
                let edge = match end {
                    End::Exit => return Ok(Stop { pcs: [abi::EXITED; 2], masks: [mask, 0], from: pc }),
                    End::Trap(trap) => return Err(machine.trap(*trap, mask)),
                    End::Jump(edge) => edge,
                    End::Branch(condition, [yes, no]) => match *areas.row(*condition).mask() & mask {
                        0 => no,
                        taken if taken == mask => yes,
                        taken => {
                            take(yes, taken);
                            take(no, mask & !taken);
                            return Ok(Stop { pcs: [yes.pc, no.pc], masks: [taken, mask & !taken], from: pc });
                        }
                    },
                };
                take(edge, mask);
                if !edge.is_direct || edge.pc >= limit || *fuel < 0 {
                    return Ok(Stop { pcs: [edge.pc; 2], masks: [mask, 0], from: pc });
                }
                pc = edge.pc;
            }
        }
    }
}

impl Step {
    #[inline(always)]
    unsafe fn run(&self, machine: &mut Machine, areas: &Areas, mask: u32) -> Outcome {
        // SAFETY: as for `Program::run`.
        unsafe {
            match *self {
                Step::Pure(handler, [to, a, b, c]) => handler(areas.row(to), areas.row(a), areas.row(b), areas.row(c)),
                Step::Move(copy) => copy.run(areas, mask),
                Step::Source(op, ty, to) => source(machine, op, ty, areas.row(to), mask),
                Step::Site(site, ref operands) => {
                    let site = &machine.sites[site as usize];
                    match **operands {
                        [a, b] => site.execute(machine, mask, &[areas.row(a), areas.row(b)])?,
                        _ => {
                            let rows: SmallVec<[Row; 16]> = operands.iter().map(|&at| areas.row(at)).collect();
                            site.execute(machine, mask, &rows)?;
                        }
                    }
                }
                Step::Fence(Scope::Block) => compiler_fence(Ordering::SeqCst),
                Step::Fence(Scope::System) => fence(Ordering::SeqCst),
            }
        }
        Ok(())
    }
}

unsafe fn source(machine: &Machine, op: Op, ty: Type, to: Row, mask: u32) {
    // SAFETY: `to` is a row of type `ty`, which the verifier has checked against the operation.
    unsafe {
        match op {
            Op::Special(Special::ThreadIndex(axis)) => {
                *to.lanes_mut() = machine.threads[machine.context.warp as usize][axis as usize];
            }
            Op::Special(Special::Lane) => *to.lanes_mut() = std::array::from_fn(|lane| lane as u32),
            Op::Special(Special::LocalBase) => *to.lanes_mut() = std::array::from_fn(|lane| machine.local_base(lane)),
            Op::ActiveMask => to.fill(ty, mask.into()),
            _ => to.fill(ty, machine.uniform(op, ty.bytes() as usize)),
        }
    }
}
