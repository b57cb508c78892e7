//! Collects a basic block's accesses into [`AccessGroup`]s. An unrolled loop then costs one instrumentation point for
//! each array, not for each element.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::metadata::{AccessGroup, ElementAccess, MAX_GROUP_ELEMENTS};
use super::provenance::Provenance;
use crate::{Binary, Function, Inst, Op, Space, Value};

/// A larger constant in an address is no offset into an array.
const MAX_OFFSET: u64 = 1 << 30;

/// A group, with the values that its instrumentation point takes.
pub struct GroupOperands {
    pub group: AccessGroup,
    /// The address from which the elements' offsets count.
    pub root: Value,
    /// What each element reads or writes.
    pub values: Vec<Value>,
}

/// An address as a value and a constant.
fn root_and_offset(function: &Function, address: Value) -> (Value, i64) {
    if let Some(sum) = function.producer(address)
        && sum.op == Op::Binary(Binary::Add)
        && let Some(bits) = function.as_constant(sum.args[1])
    {
        let offset = function.ty(address).signed(bits);
        if offset.unsigned_abs() < MAX_OFFSET {
            return (sum.args[0], offset);
        }
    }
    (address, 0)
}

/// Each group, by the first of its instructions. `uses` counts the reads of each value.
pub fn find_groups(
    function: &Function,
    provenance: &Provenance,
    uses: &SecondaryMap<Value, u32>,
) -> FxHashMap<Inst, GroupOperands> {
    let mut groups: FxHashMap<Inst, GroupOperands> = FxHashMap::default();
    for block in function.order() {
        // The groups of weak reads that later ones may still join. Anything with a side effect closes them.
        let mut open: FxHashMap<(Value, Space), Inst> = FxHashMap::default();
        for &id in &function[block].insts {
            let inst = &function[id];
            let effects = inst.op.effects();
            if effects.has_side_effects() {
                open.clear();
            }
            let Some(access) = effects.per_lane_access() else { continue };
            let values = inst.accessed_values();
            let (root, start) = root_and_offset(function, inst.args[0]);
            let has_room = |first: &Inst| groups[first].values.len() + values.len() <= MAX_GROUP_ELEMENTS;
            let first = open.get(&(root, access.space)).copied().filter(has_room).unwrap_or(id);
            if !effects.has_side_effects() {
                open.insert((root, access.space), first);
            }
            let operands = groups.entry(first).or_insert_with(|| GroupOperands {
                group: AccessGroup::new(access, provenance.variable(root)),
                root,
                values: Vec::new(),
            });
            let bytes = function.ty(values[0]).bytes();
            let whole = (start, bytes * values.len() as u32);
            for (offset, &value) in (start..).step_by(bytes as usize).zip(values) {
                // What a compiler has widened a read by is never used, and need not exist.
                if effects.has_side_effects() || uses[value] > 0 {
                    operands.group.add(ElementAccess { offset, bytes, instruction: whole, line: inst.line });
                    operands.values.push(value);
                }
            }
        }
    }
    groups
}
