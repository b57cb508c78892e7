//! Leaves an instruction to the runtime, which takes its arguments and gives its results as lane vectors in memory.

use std::collections::HashMap;

use understudy_ir::{Instruction, Value};

use super::emitter::WarpEmitter;
use crate::builder::Val;
use crate::runtime::CallFrequency;

impl<'c> WarpEmitter<'_, 'c> {
    /// Has the runtime execute the instruction, and gives its results.
    pub(super) fn call_runtime(&self, inst: &Instruction, frequency: CallFrequency) -> Vec<Val<'c>> {
        if frequency == CallFrequency::Cold && inst.op.effects().per_lane_access().is_some() {
            self.pass_addresses(inst.args[0], 0);
            self.pass_arguments_from(1, inst);
        } else {
            self.pass_arguments_from(0, inst);
        }
        self.runtime.execute(self.llvm.u32(inst.site), self.mask, frequency);
        self.load_results(inst)
    }

    /// Passes the arguments from the one with this index on.
    pub(super) fn pass_arguments_from(&self, first: usize, inst: &Instruction) {
        let runtime = self.runtime;
        for (index, &arg) in inst.args.iter().enumerate().skip(first) {
            runtime.store_lane_vector(self.function.ty(arg), self.lane_vector(arg), runtime.site_operand(index));
        }
    }

    /// Passes `root + offset` as the addresses of an access. This is for cold paths: affine addresses are computed in a
    /// scalar loop, which is slow but takes little code and few registers.
    pub(super) fn pass_addresses(&self, root: Value, offset: i64) {
        let llvm = self.llvm;
        let runtime = self.runtime;
        let ty = self.function.ty(root);
        if self.uniformity[root].affine().is_none() {
            runtime.store_lane_vector(ty, llvm.add_imm(self.vector(root), offset), runtime.site_operand(0));
            return;
        }
        llvm.for_range(llvm.u32(0), llvm.u32(llvm.lanes), |lane| {
            let address = llvm.add_imm(self.recompute_in_lane(root, lane, &mut HashMap::new()), offset);
            runtime.store_lane(ty, address, runtime.site_operand(0), lane);
        });
    }

    pub(super) fn load_results(&self, inst: &Instruction) -> Vec<Val<'c>> {
        let load = |(index, &result): (usize, &Value)| {
            self.runtime.load_lane_vector(self.function.ty(result), self.runtime.site_operand(index))
        };
        (inst.args.len()..).zip(&inst.results).map(load).collect()
    }
}
