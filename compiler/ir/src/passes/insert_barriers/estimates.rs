//! A quick estimate of how each value depends on the thread. It takes a loop's parameters for what they start as, so
//! unlike the uniformity analysis it may be wrong.

use std::ops::Index;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::Cfg;
use crate::{Axis, BasicBlock, Binary, Convert, Function, Instruction, LANES, Op, Special, Value};

const ALL_BITS: u32 = u32::BITS;

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// The term that is a constant. In an address that is mostly the start of the array.
    pub constant: u32,
    /// Whether it differs between a block's threads.
    pub varies: bool,
    /// Whether it depends on more than the thread's index in its block.
    pub depends_on_data: bool,
    /// How many of its low bits are the same in every warp, lane for lane.
    warp_invariant_bits: u32,
}

const UNIFORM: Estimate =
    Estimate { constant: 0, varies: false, depends_on_data: false, warp_invariant_bits: ALL_BITS };

impl Estimate {
    /// Whether each lane has the same value in every warp.
    pub fn is_warp_invariant(self) -> bool {
        self.warp_invariant_bits >= ALL_BITS
    }

    fn varying(warp_invariant_bits: u32) -> Estimate {
        Estimate { varies: true, warp_invariant_bits, ..UNIFORM }
    }

    /// The constant is that of `self`.
    fn join(self, other: Estimate) -> Estimate {
        Estimate {
            constant: self.constant,
            varies: self.varies || other.varies,
            depends_on_data: self.depends_on_data || other.depends_on_data,
            warp_invariant_bits: self.warp_invariant_bits.min(other.warp_invariant_bits),
        }
    }

    fn scaled(self, constant: u32, low_zeros: u32) -> Estimate {
        Estimate { constant, warp_invariant_bits: ALL_BITS.min(self.warp_invariant_bits + low_zeros), ..self }
    }
}

pub struct Estimates(SecondaryMap<Value, Estimate>);

impl Index<Value> for Estimates {
    type Output = Estimate;
    fn index(&self, value: Value) -> &Estimate {
        &self.0[value]
    }
}

impl Estimates {
    /// The counters of `barrier_loops` count as data: each iteration has a place of its own in shared memory.
    pub fn new(function: &Function, cfg: &Cfg, barrier_loops: &EntitySet<BasicBlock>) -> Estimates {
        let mut estimates = Estimates(SecondaryMap::with_default(UNIFORM));
        for value in function.values() {
            estimates.0[value].constant = function.as_constant(value).unwrap_or(0) as u32;
        }
        for &block in &cfg.order {
            for inst in function.instructions(block) {
                let estimate = estimates.of_results(function, inst);
                for &result in &inst.results {
                    estimates.0[result] = estimate;
                }
            }
            for edge in function[block].terminator.edges().iter().filter(|edge| !cfg.is_backward(block, edge.block)) {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                    estimates.0[param] = estimates[arg].join(estimates[param]);
                    estimates.0[param].depends_on_data |= barrier_loops.contains(edge.block);
                }
            }
        }
        estimates
    }

    fn of_results(&self, function: &Function, inst: &Instruction) -> Estimate {
        let args = inst.args.iter().fold(UNIFORM, |args, &arg| args.join(self[arg]));
        // For an operation in which any bit of an argument can change any bit of the result.
        let opaque = Estimate { warp_invariant_bits: if args.is_warp_invariant() { ALL_BITS } else { 0 }, ..args };
        let constant = |index: usize| self[inst.args[index]].constant;
        let immediate = inst.args.iter().rev().find_map(|&arg| function.as_constant(arg));
        match (inst.op, immediate) {
            (Op::Special(Special::ThreadIndex(Axis::X)), _) => Estimate::varying(LANES.ilog2()),
            (Op::Special(Special::ThreadIndex(_) | Special::Warp), _) => Estimate::varying(0),
            (Op::Special(Special::Lane), _) => Estimate::varying(ALL_BITS),
            (Op::Special(Special::BlockSize(_)), _) => UNIFORM,
            (Op::Binary(Binary::Add), _) => Estimate { constant: constant(0).wrapping_add(constant(1)), ..args },
            (Op::Binary(Binary::Sub), _) => Estimate { constant: constant(0).wrapping_sub(constant(1)), ..args },
            (Op::Binary(Binary::Mul), Some(factor)) => {
                args.scaled(constant(0).wrapping_mul(constant(1)), factor.trailing_zeros())
            }
            (Op::Binary(Binary::Shl), Some(count @ ..32)) if function.as_constant(inst.args[1]).is_some() => {
                args.scaled(constant(0) << count, count as u32)
            }
            (Op::Binary(Binary::And), Some(mask)) if mask >> args.warp_invariant_bits == 0 => {
                Estimate { warp_invariant_bits: ALL_BITS, ..args }
            }
            (Op::Convert(Convert::ZeroExtend | Convert::SignExtend | Convert::Truncate), _) => self[inst.args[0]],
            // A test against more than a warp's threads bounds the data, and picks no warp.
            (Op::Compare(_), Some(bound)) => {
                Estimate { depends_on_data: args.depends_on_data || bound > LANES as u64, ..opaque }
            }
            (op, _) if op.is_pure() => {
                Estimate { depends_on_data: args.depends_on_data || inst.args.is_empty(), ..opaque }
            }
            (op, _) if op.effects().per_lane_read().is_some() || op.effects().is_block_collective() => {
                Estimate { depends_on_data: true, ..opaque }
            }
            _ => Estimate { depends_on_data: true, ..Estimate::varying(0) },
        }
    }
}
