//! Cuts a function at its waits into regions, each a function of the values that reach it.
//!
//! Code that several waits lead to is copied into each of their regions. A value that is a short formula of the
//! thread's indices and the parameters is computed again rather than carried.

use super::waits::{self, Cut};
use super::{Bailout, Carried, Class, ExecutionMode, Region, Schedule, SuspendPoint, VectorisedPlan};
use crate::analysis::{Cfg, live_in};
use crate::copy::Copier;
use crate::passes::variables::{demote, promote};
use crate::passes::{loops, simplify};
use crate::{Binary, Builder, Function, Instruction, Op, Order, Terminator, Type, Value, Values, Variable};
use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most operations that a value may take and still be computed again.
const MAX_FORMULA: u32 = 24;
/// The regions together may have this many times the kernel's instructions, and [`SPARE_INSTRUCTIONS`] more.
const MAX_GROWTH: usize = 4;
const SPARE_INSTRUCTIONS: usize = 2000;

/// `doubtful` is as for [`waits::isolate`].
pub fn cut(mut function: Function, width: u32, doubtful: &FxHashSet<u32>) -> Result<VectorisedPlan, Bailout> {
    let mut allowance = function.all_instructions().count() * MAX_GROWTH + SPARE_INSTRUCTIONS;
    let cuts = waits::isolate(&mut function, doubtful);
    let live = live_in(&function, &Cfg::new(&function));
    let original = function.clone();
    let costs = formula_costs(&original);
    let is_carried = |value: &Value| costs[*value].is_none();
    let variables = demote(&mut function, cuts.list.iter().flat_map(|cut| &live[cut.after]).copied());
    let variable = |value: Value| variables[value].expect("it was demoted");

    for (number, cut) in (1..).zip(&cuts.list) {
        let mut builder = Builder::new(&mut function, cut.block);
        let mut values = Values::from_elem(builder.constant(Type::B32, number), 1);
        let carried = live[cut.after].iter().copied().filter(is_carried).map(variable);
        values.extend(cut.operands.iter().copied().chain(carried).map(|variable| builder.get(variable)));
        builder.terminate(Terminator::Return(values));
    }

    let patient = cuts.without_tries(&function);
    let mut plan = VectorisedPlan {
        regions: Vec::new(),
        carried: PrimaryMap::new(),
        mode: ExecutionMode::Coroutines,
        width,
        loses_lanes: true,
    };
    let mut numbers: FxHashMap<Value, Carried> = FxHashMap::default();
    for cut in std::iter::once(None).chain(cuts.list.iter().map(Some)) {
        let start = cut.map_or(Function::ENTRY, |cut| cut.after);
        let inputs = live[start].iter().map(|&value| (value, variable(value), is_carried(&value)));
        let has_waited = cut.is_some_and(|cut| !matches!(cut.wait, SuspendPoint::Barrier(_)));
        let extracted = extract(patient.as_ref().filter(|_| has_waited).unwrap_or(&function), &original, cut, inputs);
        allowance = allowance.checked_sub(extracted.all_instructions().count()).ok_or(Bailout::TooLarge)?;
        let number = |&value: &Value| {
            *numbers.entry(value).or_insert_with(|| plan.carried.push((original.ty(value), Class::Unknown)))
        };
        let carried = live[start].iter().filter(|value| is_carried(value)).map(number).collect();
        plan.regions.push(shape(extracted, cut.map(|cut| cut.wait), carried)?);
    }
    Ok(plan)
}

/// The size of the formula of each value that has a short one.
fn formula_costs(function: &Function) -> SecondaryMap<Value, Option<u32>> {
    let mut costs: SecondaryMap<Value, Option<u32>> = SecondaryMap::new();
    for inst in function.all_instructions() {
        let is_cheap = match inst.op {
            Op::Binary(Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU) => {
                function.as_constant(inst.args[1]).is_some()
            }
            Op::Float(..) => false,
            op => op.is_pure(),
        };
        if is_cheap {
            let cost = |&arg: &Value| function.as_constant(arg).map_or(costs[arg], |_| Some(0));
            let total = inst.args.iter().map(cost).sum::<Option<u32>>();
            costs[inst.results[0]] = total.map(|total| total + 1).filter(|&total| total <= MAX_FORMULA);
        }
    }
    costs
}

/// The function of the blocks that follow the cut. Each input is a value, its variable, and whether it is carried.
fn extract(
    demoted: &Function,
    original: &Function,
    cut: Option<&Cut>,
    inputs: impl Iterator<Item = (Value, Variable, bool)>,
) -> Function {
    let mut region = Function::new(&demoted.name, &[], &[]);
    let mut copier = Copier::new(demoted);
    let body = copier.copy(&demoted.order_from(cut.map_or(Function::ENTRY, |cut| cut.after)), &mut region);
    let mut builder = Builder::new(&mut region, Function::ENTRY);
    let mut computed = FxHashMap::default();
    for (value, variable, is_carried) in inputs {
        let value = match is_carried {
            true => builder.function.add_param(Function::ENTRY, original.ty(value)),
            false => recompute(&mut builder, original, value, &mut computed),
        };
        let variable = copier.variable(variable, builder.function);
        builder.set(variable, value);
    }
    if let Some(answer) = cut.and_then(|cut| cut.answer) {
        let param = builder.function.add_param(Function::ENTRY, Type::B32);
        let variable = copier.variable(answer, builder.function);
        builder.set(variable, param);
    }
    builder.jump(body);
    promote(&mut region);
    simplify::run(&mut region);
    region
}

fn recompute(builder: &mut Builder, original: &Function, value: Value, done: &mut FxHashMap<Value, Value>) -> Value {
    let Some(inst) = original.producer(value) else {
        return builder.constant(original.ty(value), original.as_constant(value).expect("a formula has no parameters"));
    };
    if let Some(&copy) = done.get(&value) {
        return copy;
    }
    let args: Values = inst.args.iter().map(|&arg| recompute(builder, original, arg, done)).collect();
    let copy = builder.value(inst.op, &args, original.ty(value));
    done.insert(value, copy);
    copy
}

fn shape(mut function: Function, wait: Option<SuspendPoint>, carried: Vec<Carried>) -> Result<Region, Bailout> {
    // A region that starts inside a loop can enter it at two places.
    if !Cfg::new(&function).reducible {
        return Err(Bailout::Irreducible);
    }
    loops::close(&mut function);
    let function = function.compacted(&Cfg::new(&function).order);
    let uses = function.use_counts();
    let observes = |inst: &Instruction| {
        let is_ordered =
            matches!(inst.op, Op::Atomic(..)) || inst.op.access().is_some_and(|access| access.order != Order::Weak);
        is_ordered && inst.results.iter().any(|&result| uses[result] != 0)
    };
    let synchronises = function.all_instructions().any(observes);
    Ok(Region {
        synchronises,
        cfg: Cfg::new(&function),
        function,
        wait,
        carried,
        solo: Vec::new(),
        is_parted: false,
        is_partial: false,
        classes: SecondaryMap::new(),
        schedule: Schedule::default(),
        block_schedule: Schedule::default(),
    })
}
