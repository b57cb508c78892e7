//! Region formation: splits a kernel at its suspend points into regions, each a function of the values that reach it.
//!
//! A region is everything that can be reached from its start without passing a suspend point, so code that several
//! suspend points lead to is duplicated into each of their regions. A value that is live across a suspend point gets a
//! spill slot, unless it is a short formula of the thread's indices and the parameters: that is rematerialised.
//!
//! ```text
//! t = thread_index              region 0:   t = thread_index
//! x = load in[t]                            x = load in[t]
//! loop {                                    store shared[t], x
//!     store shared[t], x                    suspend to region 1, spilling x
//!     barrier
//!     x += load shared[0]       region 1:   reload x
//!     if x > 9 { break }                    t = thread_index                  rematerialised
//! }                                         x += load shared[0]
//! store out[t], x                           if x > 9 { store out[t], x; exit }
//!                                           store shared[t], x                duplicated
//!                                           suspend to region 1, spilling x
//! ```
//!
//! To split SSA form, the live values are first demoted to variables, and each region then goes through mem2reg.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bailout::Bailout;
use super::linearise::Linearisation;
use super::plan::{ExecutionMode, Region, SpillSlot, SpillSlotData, VectorisedPlan};
use super::suspend_points::{self, RegionSplit};
use super::uniformity::Uniformity;
use crate::abi::SuspendPoint;
use crate::analysis::{Cfg, live_in};
use crate::copy::Copier;
use crate::effects::MemoryAccess;
use crate::passes::mem2reg::{demote, promote};
use crate::passes::{loops, simplify};
use crate::{Binary, Builder, Function, Instruction, Op, Terminator, Type, Value, Values, Variable};

/// The most operations that a value may take and still be rematerialised.
const MAX_REMATERIALISATION_COST: u32 = 24;
/// The regions together may have this many times the kernel's instructions, and [`SPARE_INSTRUCTIONS`] more.
const MAX_GROWTH: usize = 4;
const SPARE_INSTRUCTIONS: usize = 2000;

/// A value that is live at the start of a region.
struct LiveIn {
    /// In the function before demotion.
    value: Value,
    /// What it was demoted to.
    variable: Variable,
    /// Otherwise it is rematerialised.
    is_spilled: bool,
}

/// Gives a plan that has its regions and spill slots, and is yet to be analysed. `divergent_collectives` has the call
/// sites of the warp collectives that are to be suspend points.
pub fn form(
    mut function: Function,
    width: u32,
    divergent_collectives: &FxHashSet<u32>,
) -> Result<VectorisedPlan, Bailout> {
    let mut budget = function.all_instructions().count() * MAX_GROWTH + SPARE_INSTRUCTIONS;
    let splits = suspend_points::isolate(&mut function, divergent_collectives);
    let live = live_in(&function, &Cfg::new(&function));
    let original = function.clone();
    let costs = rematerialisation_costs(&original);
    let variables = demote(&mut function, splits.list.iter().flat_map(|split| &live[split.resume]).copied());
    let live_ins = |split: Option<&RegionSplit>| -> Vec<LiveIn> {
        let describe = |&value: &Value| LiveIn {
            value,
            variable: variables[value].expect("it was demoted"),
            is_spilled: costs[value].is_none(),
        };
        live[split.map_or(Function::ENTRY, |split| split.resume)].iter().map(describe).collect()
    };

    for (next_region, split) in (1..).zip(&splits.list) {
        return_at(&mut function, split, next_region, &live_ins(Some(split)));
    }
    let always_suspending = splits.without_fast_paths(&function);

    let mut regions = Vec::new();
    let mut spill_slots = PrimaryMap::new();
    let mut slot_of: FxHashMap<Value, SpillSlot> = FxHashMap::default();
    for split in std::iter::once(None).chain(splits.list.iter().map(Some)) {
        let suspend_point = split.map(|split| split.suspend_point);
        let source = match (suspend_point, &always_suspending) {
            (Some(SuspendPoint::Poll | SuspendPoint::Collective(_)), Some(always_suspending)) => always_suspending,
            _ => &function,
        };
        let live_ins = live_ins(split);
        let extracted = extract(source, &original, split, &live_ins);
        budget = budget.checked_sub(extracted.all_instructions().count()).ok_or(Bailout::TooLarge)?;

        let mut reloads = Vec::new();
        for input in live_ins.iter().filter(|input| input.is_spilled) {
            let data = SpillSlotData { ty: original.ty(input.value), uniformity: Uniformity::Unknown };
            reloads.push(*slot_of.entry(input.value).or_insert_with(|| spill_slots.push(data)));
        }
        regions.push(new_region(extracted, suspend_point, reloads)?);
    }
    Ok(VectorisedPlan { regions, spill_slots, mode: ExecutionMode::Coroutines, width, lanes_exit_early: true })
}

/// The number of operations in the formula of each value that is worth rematerialising.
fn rematerialisation_costs(function: &Function) -> SecondaryMap<Value, Option<u32>> {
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
            let cost = |&arg: &Value| if function.as_constant(arg).is_some() { Some(0) } else { costs[arg] };
            let of_args: Option<u32> = inst.args.iter().map(cost).sum();
            costs[inst.results[0]] = of_args.map(|sum| sum + 1).filter(|&total| total <= MAX_REMATERIALISATION_COST);
        }
    }
    costs
}

/// Replaces the split's jump by the `Return` that [`RegionExit`](super::RegionExit) describes.
fn return_at(function: &mut Function, split: &RegionSplit, next_region: u64, live_ins: &[LiveIn]) {
    let mut builder = Builder::new(function, split.suspend);
    let mut values = Values::new();
    values.push(builder.constant(Type::B32, next_region));
    for &operand in &split.operands {
        values.push(builder.get(operand));
    }
    for input in live_ins.iter().filter(|input| input.is_spilled) {
        values.push(builder.get(input.variable));
    }
    builder.terminate(Terminator::Return(values));
}

/// The function of the basic blocks that follow the split, or the kernel's start.
fn extract(demoted: &Function, original: &Function, split: Option<&RegionSplit>, live_ins: &[LiveIn]) -> Function {
    let mut region = Function::new(&demoted.name, &[], &[]);
    let mut copier = Copier::new(demoted);
    let start = split.map_or(Function::ENTRY, |split| split.resume);
    let body = copier.copy(&demoted.order_from(start), &mut region);

    let mut builder = Builder::new(&mut region, Function::ENTRY);
    let mut rematerialised = FxHashMap::default();
    for input in live_ins {
        let value = if input.is_spilled {
            builder.function.add_param(Function::ENTRY, original.ty(input.value))
        } else {
            rematerialise(&mut builder, original, input.value, &mut rematerialised)
        };
        let variable = copier.variable(input.variable, builder.function);
        builder.set(variable, value);
    }
    if let Some(result) = split.and_then(|split| split.result) {
        let param = builder.function.add_param(Function::ENTRY, Type::B32);
        let variable = copier.variable(result, builder.function);
        builder.set(variable, param);
    }
    builder.jump(body);
    promote(&mut region);
    simplify::run(&mut region);
    region
}

/// Copies the formula of a value of `original`. `copies` has the parts that were copied before.
fn rematerialise(
    builder: &mut Builder,
    original: &Function,
    value: Value,
    copies: &mut FxHashMap<Value, Value>,
) -> Value {
    let Some(inst) = original.producer(value) else {
        return builder.constant(original.ty(value), original.as_constant(value).expect("a formula has no parameters"));
    };
    if let Some(&copy) = copies.get(&value) {
        return copy;
    }
    let args: Values = inst.args.iter().map(|&arg| rematerialise(builder, original, arg, copies)).collect();
    let copy = builder.value(inst.op, &args, original.ty(value));
    copies.insert(value, copy);
    copy
}

fn new_region(
    mut function: Function,
    suspend_point: Option<SuspendPoint>,
    reloads: Vec<SpillSlot>,
) -> Result<Region, Bailout> {
    // A region that starts inside a loop can enter it at two places.
    if !Cfg::new(&function).reducible {
        return Err(Bailout::Irreducible);
    }
    loops::form_lcssa(&mut function);
    let function = function.compacted(&Cfg::new(&function).order);
    Ok(Region {
        synchronises: uses_ordered_read(&function),
        cfg: Cfg::new(&function),
        function,
        suspend_point,
        reloads,
        scalarised_loops: Vec::new(),
        has_divergent_entry: false,
        has_divergent_exit: false,
        uniformity: SecondaryMap::new(),
        linearisation: Linearisation::default(),
        block_wide_linearisation: Linearisation::default(),
    })
}

/// Whether the function uses what an atomic or an ordered load has read.
fn uses_ordered_read(function: &Function) -> bool {
    let uses = function.use_counts();
    let is_ordered = |inst: &&Instruction| inst.op.effects().access().is_some_and(MemoryAccess::is_ordered);
    function.all_instructions().filter(is_ordered).flat_map(|inst| &inst.results).any(|&result| uses[result] != 0)
}
