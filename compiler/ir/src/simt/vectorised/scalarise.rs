//! Chooses the loops to scalarise: to run as scalar code, for one lane after another.
//!
//! When each thread walks a range of its own, such as a row of a sparse matrix, every vector access is a gather and the
//! longest range holds up the whole warp. Scalar code reads each range in order and stops when it ends.
//!
//! A loop is a candidate if it has a *cursor* that starts from a loaded value: a varying index or pointer that advances
//! by a few elements in each iteration. A cost model then decides.

use cranelift_entity::EntitySet;

use super::plan::Region;
use super::uniformity::Uniformity;
use crate::{BasicBlock, Binary, Instruction, Op, Space, Type, Value};

/// Rough cycles for a warp of which half the lanes are still in the loop.
#[derive(Clone, Copy)]
struct Cost {
    vectorised: u32,
    scalarised: u32,
}

const GATHER_OR_SCATTER: Cost = Cost { vectorised: 70, scalarised: 16 };
const OTHER_ACCESS: Cost = Cost { vectorised: 8, scalarised: 16 };
const VARYING_OPERATION: Cost = Cost { vectorised: 2, scalarised: 6 };
const AFFINE_OPERATION: Cost = Cost { vectorised: 0, scalarised: 6 };
const DIVERGENT_BRANCH: Cost = Cost { vectorised: 8, scalarised: 40 };

/// The most instructions outside loops that may be scalarised with them.
const MAX_BETWEEN_LOOPS: usize = 48;
/// The longest step of a cursor that is an index, in elements.
const MAX_INDEX_STEP: u64 = 8;
/// The longest step of a cursor that is a pointer, in bytes.
const MAX_POINTER_STEP: u64 = 64;

/// The ranges of the region's basic blocks to scalarise. Loops that follow each other share a range, as an unrolled
/// loop and its remainder loop should.
pub fn choose(region: &Region) -> Vec<Vec<BasicBlock>> {
    let headers = profitable_loops(region);
    let mut ranges: Vec<Vec<BasicBlock>> = Vec::new();
    for &header in &headers {
        if let Some((last, earlier)) = ranges.split_last_mut() {
            if last.contains(&header) {
                continue;
            }
            if let Some(merged) = enclosing_range(region, last[0], header, &headers)
                && !earlier.iter().any(|range| merged.contains(&range[0]))
            {
                *last = merged.to_vec();
                continue;
            }
        }
        ranges.push(region.cfg.loop_blocks(header).to_vec());
    }
    ranges
}

/// All that the common dominator of two basic blocks dominates, if that can be scalarised and is little more than some
/// of the loops with these `headers`.
fn enclosing_range<'r>(
    region: &'r Region,
    first: BasicBlock,
    second: BasicBlock,
    headers: &[BasicBlock],
) -> Option<&'r [BasicBlock]> {
    let cfg = &region.cfg;
    let mut dominators = std::iter::successors(Some(first), |&block| cfg.dominator(block));
    let start = dominators.find(|&block| cfg.dominates(block, second))?;
    let outer_loop = cfg.loops(start).find(|header| !headers.contains(header));
    let belongs = |block| cfg.dominates(start, block) && outer_loop.is_none_or(|outer| cfg.in_loop(block, outer));
    let from_start = &cfg.order[cfg.position[start] as usize..];
    let range = &from_start[..from_start.iter().take_while(|&&block| belongs(block)).count()];

    let is_in_chosen_loop = |block: BasicBlock| cfg.loops(block).any(|header| headers.contains(&header));
    let between_loops = || range.iter().copied().filter(|&block| !is_in_chosen_loop(block));
    let adds_little =
        between_loops().map(|block| region.function[block].insts.len()).sum::<usize>() <= MAX_BETWEEN_LOOPS;
    let adds_a_loop = between_loops().any(|block| cfg.is_header(block));
    let starts_mid_loop = is_in_chosen_loop(start) && !headers.contains(&start);
    let fits = adds_little && !adds_a_loop && !starts_mid_loop && range.contains(&second);
    (fits && can_scalarise(region, range)).then_some(range)
}

/// The headers of the loops that gain from being scalarised. None is inside another.
fn profitable_loops(region: &Region) -> Vec<BasicBlock> {
    let cfg = &region.cfg;
    let headers = || cfg.order.iter().copied().filter(|&block| cfg.is_header(block));
    let loaded = varying_dependants(region, &[], |inst| inst.op.effects().per_lane_read().is_some());
    let cursors: Vec<Value> =
        headers().flat_map(|header| cursors(region, header)).filter(|&cursor| loaded.contains(cursor)).collect();
    if cursors.is_empty() {
        return Vec::new();
    }
    let scattered = varying_dependants(region, &cursors, |_| false);

    let mut chosen: Vec<BasicBlock> = Vec::new();
    for header in headers() {
        let has_cursor = region.function.definitions(header).any(|value| cursors.contains(&value));
        if !has_cursor || chosen.iter().any(|&outer| cfg.in_loop(header, outer)) {
            continue;
        }
        let blocks = cfg.loop_blocks(header);
        let is_divergent = region.exit_blocks(blocks).iter().any(|&exit| region.linearisation[exit].reconverges);
        if is_divergent && can_scalarise(region, blocks) && is_cheaper_scalarised(region, blocks, &scattered) {
            chosen.push(header);
        }
    }
    chosen
}

/// The `seeds`, and the varying values that depend on them or on an instruction that `is_source` picks.
fn varying_dependants(region: &Region, seeds: &[Value], is_source: impl Fn(&Instruction) -> bool) -> EntitySet<Value> {
    let function = &region.function;
    let mut found = EntitySet::new();
    found.extend(seeds.iter().copied());
    for &block in &region.cfg.order {
        for inst in function.instructions(block) {
            if is_source(inst) || inst.args.iter().any(|&arg| found.contains(arg)) {
                found.extend(inst.results.iter().copied().filter(|&result| is_varying(region, result)));
            }
        }
        for edge in function[block].terminator.edges() {
            for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                if found.contains(arg) {
                    found.insert(param);
                }
            }
        }
    }
    found
}

/// The cursors that the loop's header defines.
fn cursors(region: &Region, header: BasicBlock) -> Vec<Value> {
    let Region { function, cfg, .. } = region;
    let mut cursors = Vec::new();
    for &latch in cfg.predecessors[header].iter().filter(|&&from| cfg.is_backward(from, header)) {
        for edge in function[latch].terminator.edges() {
            for (&next, &param) in edge.args.iter().zip(&function[header].params) {
                if is_short_step(region, param, next) {
                    cursors.push(param);
                }
            }
        }
    }
    // A pointer that `induction` has rewritten is a varying start plus a uniform offset that steps.
    let is_stepping_offset = |&arg: &Value| region.uniformity[arg].is_uniform() && cursors.contains(&arg);
    let pointers: Vec<Value> = function
        .instructions(header)
        .filter(|inst| inst.op == Op::Binary(Binary::Add) && inst.args.iter().any(is_stepping_offset))
        .map(|inst| inst.results[0])
        .collect();
    cursors.extend(pointers);
    cursors.retain(|&cursor| is_varying(region, cursor));
    cursors
}

/// Whether `next` is `param` plus or minus a few elements.
fn is_short_step(region: &Region, param: Value, next: Value) -> bool {
    let function = &region.function;
    let Some(sum) = function.producer(next) else { return false };
    if sum.op != Op::Binary(Binary::Add) || sum.args[0] != param {
        return false;
    }
    let ty = function.ty(param);
    let limit = if ty == Type::B64 { MAX_POINTER_STEP } else { MAX_INDEX_STEP };
    function.as_constant(sum.args[1]).is_some_and(|step| ty.signed(step).unsigned_abs() <= limit)
}

/// Whether nothing in the range needs lanes together, and what follows it takes its results as varying.
fn can_scalarise(region: &Region, range: &[BasicBlock]) -> bool {
    let function = &region.function;
    let can_collect_lanes = |&exit: &BasicBlock| {
        !region.cfg.is_backward(range[0], exit) && function[exit].params.iter().all(|&param| is_varying(region, param))
    };
    range.iter().all(|&block| !region.suspends_at(block) && function.instructions(block).all(can_run_alone))
        && region.exit_blocks(range).iter().all(can_collect_lanes)
}

/// Whether the instruction can be emitted for a single lane, and does not mind that the others run later.
fn can_run_alone(inst: &Instruction) -> bool {
    let effects = inst.op.effects();
    let Some(access) = effects.per_lane_access() else { return effects.is_pure() };
    let is_ordered_load_or_store = access.is_ordered() && !access.is_update();
    !is_ordered_load_or_store && access.space != Space::Local && !matches!(inst.op, Op::Intrinsic(_))
}

/// The cost model. An access through one of the `scattered` values would be a gather or a scatter.
fn is_cheaper_scalarised(region: &Region, blocks: &[BasicBlock], scattered: &EntitySet<Value>) -> bool {
    let mut costs = Vec::new();
    for &block in blocks {
        for inst in region.function.instructions(block) {
            costs.push(match inst.op.effects().access() {
                Some(_) if scattered.contains(inst.args[0]) => GATHER_OR_SCATTER,
                Some(_) => OTHER_ACCESS,
                None if is_varying(region, inst.results[0]) => VARYING_OPERATION,
                None => AFFINE_OPERATION,
            });
        }
        if region.linearisation[block].diverges {
            costs.push(DIVERGENT_BRANCH);
        }
    }
    let scalarised: u32 = costs.iter().map(|cost| cost.scalarised).sum();
    let vectorised: u32 = costs.iter().map(|cost| cost.vectorised).sum();
    scalarised < vectorised
}

fn is_varying(region: &Region, value: Value) -> bool {
    region.uniformity[value] == Uniformity::Varying
}
