//! Gathers a block's accesses into [`AccessGroup`]s. An unrolled loop then costs one probe for each array, not for each element.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use super::provenance::Provenance;
use super::{AccessGroup, Action, ElementAccess, MAX_GROUP_ELEMENTS};
use crate::{Access, Binary, Function, Inst, Instruction, Intrinsic, Op, Order, Space, Value};

/// A group, and how it lies in the function.
pub struct Gathered {
    pub group: AccessGroup,
    pub root: Value,
    /// What each member reads or writes.
    pub values: Vec<Value>,
}

/// What an instruction does to memory.
struct Transfer<'a> {
    action: Action,
    access: Access,
    values: &'a [Value],
}

fn transfer(inst: &Instruction) -> Option<Transfer<'_>> {
    let (action, access, values) = match inst.op {
        Op::Load(access) => (Action::Read, access, &inst.results[..]),
        Op::Store(access) => (Action::Write, access, &inst.args[1..]),
        Op::Atomic(op, access) => (Action::Update(op), access, &inst.args[inst.args.len() - 1..]),
        Op::Intrinsic(Intrinsic::AtomicSwap128) => {
            let access = Access { space: Space::Generic, order: Order::AcquireRelease };
            (Action::Update(crate::Atomic::Swap), access, &inst.args[1..3])
        }
        _ => return None,
    };
    Some(Transfer { action, access, values })
}

/// An address as a value and a constant.
fn split(function: &Function, address: Value) -> (Value, i64) {
    let sum = function.producer(address).filter(|sum| sum.op == Op::Binary(Binary::Add));
    let parts =
        sum.and_then(|sum| Some((sum.args[0], function.ty(address).signed(function.as_constant(sum.args[1])?))));
    parts.filter(|(_, offset)| offset.unsigned_abs() < 1 << 30).unwrap_or((address, 0))
}

/// Each group, by the first of its instructions. `uses` counts the reads of each value.
pub fn gather(
    function: &Function,
    provenance: &Provenance,
    uses: &SecondaryMap<Value, u32>,
) -> FxHashMap<Inst, Gathered> {
    let mut groups: FxHashMap<Inst, Gathered> = FxHashMap::default();
    for block in function.order() {
        // The reads that later ones may still join.
        let mut open: FxHashMap<(Value, Space), Inst> = FxHashMap::default();
        for &id in &function[block].insts {
            let inst = &function[id];
            if inst.op.effects().has_side_effects() {
                open.clear();
            }
            let Some(Transfer { action, access, values }) = transfer(inst) else { continue };
            let (root, start) = split(function, inst.args[0]);
            let has_room = |first: &Inst| groups[first].values.len() + values.len() <= MAX_GROUP_ELEMENTS;
            let first = open.get(&(root, access.space)).copied().filter(has_room).unwrap_or(id);
            if !inst.op.effects().has_side_effects() {
                open.insert((root, access.space), first);
            }
            let gathered = groups.entry(first).or_insert_with(|| Gathered {
                group: AccessGroup::new(action, access, provenance.variable(root)),
                root,
                values: Vec::new(),
            });
            let bytes = function.ty(values[0]).bytes();
            let whole = (start, bytes * values.len() as u32);
            // What a compiler has widened a read by is never used, and need not exist.
            let is_needed = |value: Value| inst.op.effects().has_side_effects() || uses[value] > 0;
            for (offset, &value) in (start..).step_by(bytes as usize).zip(values).filter(|it| is_needed(*it.1)) {
                gathered.group.add(ElementAccess { offset, bytes, whole, line: inst.line });
                gathered.values.push(value);
            }
        }
    }
    groups
}

impl AccessGroup {
    pub(super) fn new(
        action: Action,
        access: Access,
        variable: Option<(std::sync::Arc<super::NamedVariable>, u32)>,
    ) -> AccessGroup {
        AccessGroup {
            action,
            space: access.space,
            order: access.order,
            variable: variable.filter(|(variable, _)| [Space::Generic, variable.space].contains(&access.space)),
            elements: Vec::new(),
            first_element: 0,
            span: [i64::MAX, i64::MIN],
            root_alignment: Some(1),
            is_computed: false,
        }
    }

    pub(super) fn add(&mut self, member: ElementAccess) {
        let (start, alignment) = member.whole;
        self.span = [self.span[0].min(member.offset), self.span[1].max(member.offset + i64::from(member.bytes))];
        self.root_alignment =
            self.root_alignment.filter(|_| start % i64::from(alignment) == 0).map(|most| most.max(alignment));
        self.elements.push(member);
    }
}
