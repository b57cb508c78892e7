//! Splits an affine 64-bit address into an *anchor* and terms that are known to be small.
//!
//! In `a + 4 * sign_extend(i)` the anchor is `a`. If it is in the device's window, the window's guard keeps the address from
//! being the host's, so only the anchor need be tested and translated. It is nearly always loop-invariant.

use std::collections::HashMap;

use understudy_ir::{Binary, Convert, Function, Op, Type, Value, abi};

use super::emitter::WarpEmitter;
use crate::builder::{LlvmBuilder, Val};

/// The most that the terms may come to. The rest of the guard is for the lanes' strides and a constant offset.
const MAX_DISTANCE: u64 = abi::WINDOW_GUARD_BYTES / 4 * 3;
/// How many operations deep a term is looked into.
const MAX_DEPTH: u32 = 6;

/// For each parameter of a basic block, the values that its edges give it.
pub type IncomingValues = HashMap<Value, Vec<Value>>;

/// In lane 0.
pub struct AnchoredAddress<'c> {
    pub anchor: Val<'c>,
    pub terms: Vec<Val<'c>>,
}

impl<'c> AnchoredAddress<'c> {
    /// The address that the terms give from another anchor.
    pub fn moved_to(&self, llvm: &LlvmBuilder<'c>, anchor: Val<'c>) -> Val<'c> {
        self.terms.iter().rev().fold(anchor, |sum, &term| llvm.add(sum, term))
    }
}

fn incoming_values(function: &Function) -> IncomingValues {
    let mut incoming = IncomingValues::new();
    for (value, parameter) in function.blocks.keys().flat_map(|block| function.edge_bindings(block)) {
        incoming.entry(parameter).or_default().push(value);
    }
    incoming
}

impl<'c> WarpEmitter<'_, 'c> {
    /// An address with no small terms is its own anchor.
    pub(super) fn split_at_anchor(&self, mut address: Value) -> AnchoredAddress<'c> {
        let mut terms = Vec::new();
        let mut distance_left = MAX_DISTANCE;
        while let Some(sum) = self.producer(address).filter(|inst| inst.op == Op::Binary(Binary::Add)) {
            let small = |side: usize| {
                let bound = self.bound_of(sum.args[side], MAX_DEPTH).filter(|&bound| bound <= distance_left)?;
                Some((side, bound))
            };
            let Some((side, bound)) = small(1).or_else(|| small(0)) else { break };
            terms.push(self.scalar(sum.args[side]));
            distance_left -= bound;
            address = sum.args[1 - side];
        }
        AnchoredAddress { anchor: self.scalar(address), terms }
    }

    /// A bound on the magnitude of a 64-bit value.
    fn bound_of(&self, value: Value, depth: u32) -> Option<u64> {
        let function = self.function;
        if let Some(bits) = function.as_constant(value) {
            return Some(Type::B64.signed(bits).unsigned_abs());
        }
        let depth = depth.checked_sub(1)?;
        let Some(inst) = function.producer(value) else { return self.step_of_offset(value, depth) };
        let arg = |index: usize| self.bound_of(inst.args[index], depth);
        match inst.op {
            Op::Convert(Convert::ZeroExtend) => Some(1 << function.ty(inst.args[0]).bits()),
            Op::Convert(Convert::SignExtend) => Some(1 << (function.ty(inst.args[0]).bits() - 1)),
            Op::Binary(Binary::Add | Binary::Sub) => arg(0)?.checked_add(arg(1)?),
            Op::Binary(Binary::Mul) => arg(0)?.checked_mul(arg(1)?),
            Op::Binary(Binary::Shl) => {
                let count = function.as_constant(inst.args[1]).filter(|&count| count < 64)?;
                arg(0)?.checked_mul(1 << count)
            }
            _ => None,
        }
    }

    /// An offset that a loop advances in small steps counts as one step: it cannot cross the guard without landing in it.
    fn step_of_offset(&self, offset: Value, depth: u32) -> Option<u64> {
        let incoming = self.incoming_values.get_or_init(|| incoming_values(self.function)).get(&offset)?;
        let start_or_step = |&value: &Value| match self.function.producer(value) {
            Some(sum) if sum.op == Op::Binary(Binary::Add) && sum.args.contains(&offset) => {
                self.bound_of(sum.args[usize::from(sum.args[0] == offset)], depth)
            }
            _ => self.bound_of(value, depth),
        };
        incoming.iter().map(start_or_step).try_fold(0, |most, bound| Some(bound?.max(most)))
    }
}
