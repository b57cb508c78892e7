//! Finds every value's class and every region's schedule together, since each depends on the other.
//!
//! It starts from the hope that nothing varies and only ever gives ground, so it ends, and counters stay uniform.

use super::{Affine, Class, LANE_BITS, Region, Schedule, VectorisedPlan, reads_mutable};
use crate::{BasicBlock, Convert, Function, Instruction, Intrinsic, Op, Order, Space, Special, Type, Value, WarpOp};
use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

pub fn run(plan: &mut VectorisedPlan) {
    plan.regions.iter_mut().for_each(|region| region.classes = constant_classes(&region.function));
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for index in 0..plan.regions.len() {
            let region = &mut plan.regions[index];
            for (&param, &carried) in region.function.params().iter().zip(&region.carried) {
                region.classes[param] = plan.carried[carried].1;
            }
            if let Some(answer) = region.answer() {
                region.classes[answer] = region.follows_barrier().then_some(Affine::UNIFORM).into();
            }
            region.settle();
            changed |= pass_on(plan, index);
        }
        changed |= plan.find_parts();
        if !changed {
            // What only a region that is never entered would set.
            plan.carried
                .values_mut()
                .filter(|c| c.1 == Class::Unknown)
                .for_each(|c| changed |= widen(&mut c.1, Class::Varying));
        }
    }
}

/// Widens the classes of what a region leaves for the next. Gives whether any changed.
fn pass_on(plan: &mut VectorisedPlan, index: usize) -> bool {
    let (region, mut changed) = (&plan.regions[index], false);
    for &block in &region.cfg.order {
        let Some(departure) = plan.departure(region, block) else { continue };
        for (&arg, &carried) in departure.carried.iter().zip(&plan.regions[departure.region].carried) {
            // Lanes that are elsewhere may still need the old value, or bring another.
            let is_mixed = region.is_parted && !region.passes_on(arg, carried);
            let class = if is_mixed { Class::Varying } else { region.classes[arg] };
            changed |= widen(&mut plan.carried[carried].1, class);
        }
    }
    changed
}

fn constant_classes(function: &Function) -> SecondaryMap<Value, Class> {
    let mut classes = SecondaryMap::new();
    for value in function.values() {
        classes[value] = function.as_constant(value).map_or(Class::Unknown, |bits| constant(function, value, bits));
    }
    classes
}

fn constant(function: &Function, value: Value, bits: u64) -> Class {
    Class::Affine(Affine::constant(function.ty(value), bits))
}

/// Sets the classes of what one block of the general form uses and computes. Its lanes may have come by any paths, so
/// whatever it did not compute itself varies.
pub fn classes_within_block(function: &Function, block: BasicBlock, classes: &mut SecondaryMap<Value, Class>) {
    for value in function.uses(block) {
        classes[value] = function.as_constant(value).map_or(Class::Varying, |bits| constant(function, value, bits));
    }
    for inst in function.instructions(block).filter(|inst| !inst.results.is_empty()) {
        let class = result(function, inst, &inst.args.iter().map(|&arg| classes[arg]).collect::<Vec<_>>());
        inst.results.iter().for_each(|&result| classes[result] = class);
    }
}

fn widen(class: &mut Class, by: Class) -> bool {
    let joined = class.join(by);
    std::mem::replace(class, joined) != joined
}

impl Region {
    fn settle(&mut self) {
        loop {
            let classes = &self.classes;
            let unless = |holds: fn(Class) -> bool| {
                move |value: Value| classes[value] != Class::Unknown && !holds(classes[value])
            };
            self.schedule = Schedule::new(&self.function, &self.cfg, unless(Class::is_uniform));
            self.block_schedule = Schedule::new(&self.function, &self.cfg, unless(Class::is_block_uniform));
            if !self.sweep() {
                return;
            }
            while self.sweep() {}
        }
    }

    /// One pass over the blocks. Gives whether any class changed.
    fn sweep(&mut self) -> bool {
        let (function, classes) = (&self.function, &mut self.classes);
        let mut changed = false;
        for &block in &self.cfg.order {
            for inst in function.instructions(block) {
                let args: SmallVec<[Class; 4]> = inst.args.iter().map(|&arg| classes[arg]).collect();
                if !inst.results.is_empty() && !args.contains(&Class::Unknown) {
                    let may_change = self.synchronises && reads_mutable(inst.op);
                    let class = result(function, inst, &args).per_warp_if(may_change);
                    inst.results.iter().for_each(|&result| changed |= widen(&mut classes[result], class));
                }
            }
            for edge in function[block].terminator.edges() {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                    let class = match self.schedule[edge.block].merges {
                        true => Class::Varying,
                        false => classes[arg].per_warp_if(self.block_schedule[edge.block].merges),
                    };
                    changed |= widen(&mut classes[param], class);
                }
            }
        }
        changed
    }
}

/// The class of an instruction's results, from those of its arguments.
fn result(function: &Function, inst: &Instruction, args: &[Class]) -> Class {
    let ty = function.ty(inst.results[0]);
    let uniform_if = |condition: bool, per_warp: bool| match condition {
        true => Class::Affine(Affine::UNIFORM).per_warp_if(per_warp),
        false => Class::Varying,
    };
    let all_uniform = args.iter().all(|arg| arg.is_uniform());
    let any_per_warp = !args.iter().all(|arg| arg.is_block_uniform());
    match (inst.op, args) {
        (Op::Special(special), _) => special_class(special),
        (Op::Binary(op), &[Class::Affine(a), Class::Affine(b)]) if ty != Type::B1 => {
            Affine::binary(op, ty, a, b).into()
        }
        (Op::Compare(op), &[Class::Affine(a), Class::Affine(b)]) => {
            Affine::compare(op, function.ty(inst.args[0]), a, b).into()
        }
        (Op::Convert(op @ (Convert::ZeroExtend | Convert::SignExtend | Convert::Truncate)), &[Class::Affine(a)]) => {
            a.resize(op, function.ty(inst.args[0]), ty).into()
        }
        (Op::Select, &[condition, a, b]) if condition.is_uniform() => {
            a.join(b).per_warp_if(!condition.is_block_uniform())
        }
        // Without a race, every warp reads the same from the same place between two barriers.
        (Op::Load(access), _) => uniform_if(
            all_uniform && access.space != Space::Local,
            any_per_warp || access.order != Order::Weak || access.space == Space::WarpLocal,
        ),
        (Op::ActiveMask | Op::Intrinsic(Intrinsic::GlobalTimer), _) => uniform_if(true, true),
        (Op::Warp(WarpOp::Shuffle), &[_, _, lane]) => uniform_if(lane.is_uniform(), true),
        (Op::Warp(WarpOp::Ballot | WarpOp::Reduce(_)), &[mask, _]) => uniform_if(mask.is_uniform(), true),
        (op, _) => uniform_if(op.is_pure() && all_uniform, any_per_warp),
    }
}

fn special_class(special: Special) -> Class {
    match special {
        Special::ThreadIndex(_) => Class::Varying,
        Special::Lane => Class::Affine(Affine::LANE),
        Special::Warp => Class::Affine(Affine::PER_WARP),
        Special::LocalBase => {
            let mut base = Affine::PER_WARP;
            base.strides = [None; LANE_BITS];
            Class::Affine(base)
        }
        _ => Class::Affine(Affine::UNIFORM),
    }
}
