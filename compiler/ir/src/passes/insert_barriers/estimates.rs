//! A quick guess at what each value is made of. It takes a loop's parameters for what they start as, so it may be wrong.

use std::ops::Index;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::Cfg;
use crate::{Axis, BasicBlock, Binary, Convert, Function, Instruction, LANES, Op, Special, Value};

const ALL_BITS: u32 = u32::BITS;

#[derive(Clone, Copy, Default)]
pub struct Guess {
    /// The term that is a constant. In an address that is mostly the start of the array.
    pub constant: u32,
    /// Whether it differs between a block's threads.
    pub varies: bool,
    /// Whether it depends on more than the thread's place in its block.
    pub is_data: bool,
    /// How many of its low bits are the same in each warp, lane for lane.
    alike_bits: u32,
}

const UNIFORM: Guess = Guess { constant: 0, varies: false, is_data: false, alike_bits: ALL_BITS };

impl Guess {
    pub fn is_alike_in_warps(self) -> bool {
        self.alike_bits >= ALL_BITS
    }

    /// The constant is that of `self`.
    fn with(self, other: Guess) -> Guess {
        Guess {
            constant: self.constant,
            varies: self.varies || other.varies,
            is_data: self.is_data || other.is_data,
            alike_bits: self.alike_bits.min(other.alike_bits),
        }
    }
}

pub struct Guesses(SecondaryMap<Value, Guess>);

impl Index<Value> for Guesses {
    type Output = Guess;
    fn index(&self, value: Value) -> &Guess {
        &self.0[value]
    }
}

impl Guesses {
    /// The counters of the loops in `stepping` count as data: each round has a place of its own in shared memory.
    pub fn of(function: &Function, cfg: &Cfg, stepping: &EntitySet<BasicBlock>) -> Guesses {
        let mut guesses = Guesses(SecondaryMap::with_default(UNIFORM));
        for value in function.values() {
            guesses.0[value].constant = function.as_constant(value).unwrap_or(0) as u32;
        }
        for &block in &cfg.order {
            for inst in function.instructions(block) {
                let guess = guesses.result(function, inst);
                inst.results.iter().for_each(|&result| guesses.0[result] = guess);
            }
            for edge in function[block].terminator.edges().iter().filter(|edge| !cfg.is_backward(block, edge.block)) {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                    guesses.0[param] = guesses[arg].with(guesses[param]);
                    guesses.0[param].is_data |= stepping.contains(edge.block);
                }
            }
        }
        guesses
    }

    fn result(&self, function: &Function, inst: &Instruction) -> Guess {
        let all = inst.args.iter().fold(UNIFORM, |all, &arg| all.with(self[arg]));
        let mixed = Guess { alike_bits: if all.is_alike_in_warps() { ALL_BITS } else { 0 }, ..all };
        let of_thread = |alike_bits| Guess { varies: true, alike_bits, ..UNIFORM };
        let constant = |arg: usize| self[inst.args[arg]].constant;
        let immediate = inst.args.iter().rev().find_map(|&arg| function.as_constant(arg));
        match (inst.op, immediate) {
            (Op::Special(Special::ThreadIndex(Axis::X)), _) => of_thread(LANES.ilog2()),
            (Op::Special(Special::ThreadIndex(_) | Special::Warp), _) => of_thread(0),
            (Op::Special(Special::Lane), _) => of_thread(ALL_BITS),
            (Op::Special(Special::BlockSize(_)), _) => UNIFORM,
            (Op::Binary(Binary::Add), _) => Guess { constant: constant(0).wrapping_add(constant(1)), ..all },
            (Op::Binary(Binary::Sub), _) => Guess { constant: constant(0).wrapping_sub(constant(1)), ..all },
            (Op::Binary(Binary::Mul), Some(factor)) => Guess {
                constant: constant(0).wrapping_mul(constant(1)),
                alike_bits: ALL_BITS.min(all.alike_bits + factor.trailing_zeros()),
                ..all
            },
            (Op::Binary(Binary::Shl), Some(count @ ..32)) if function.as_constant(inst.args[1]).is_some() => {
                Guess { constant: constant(0) << count, alike_bits: ALL_BITS.min(all.alike_bits + count as u32), ..all }
            }
            (Op::Binary(Binary::And), Some(mask)) if mask >> all.alike_bits == 0 => {
                Guess { alike_bits: ALL_BITS, ..all }
            }
            (Op::Convert(Convert::ZeroExtend | Convert::SignExtend | Convert::Truncate), _) => self[inst.args[0]],
            // A test against more than a warp's threads bounds the data, and picks no warp.
            (Op::Compare(_), Some(bound)) => Guess { is_data: all.is_data || bound > LANES as u64, ..mixed },
            (Op::Atomic(..) | Op::Warp(_) | Op::Intrinsic(_) | Op::ActiveMask, _) => {
                Guess { is_data: true, ..of_thread(0) }
            }
            (op, _) => Guess { is_data: all.is_data || inst.args.is_empty() || !op.is_pure(), ..mixed },
        }
    }
}
