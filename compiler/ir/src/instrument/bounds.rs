//! The inline bounds tests, which let most accesses skip the call of the sanitizer when only their bounds matter.

use std::mem::offset_of;

use super::metadata::{AccessGroup, BoundsCache};
use crate::{Access, Binary, Builder, Compare, Space, Special, Type, Value};

/// The condition under which the group's instrumentation point, which has this number, must be called. `None` is never.
pub fn needs_call(builder: &mut Builder, group: &AccessGroup, root: Value, point: usize) -> Option<Value> {
    match group.space {
        Space::Local | Space::Shared => may_leave_variable(builder, group, root),
        _ => Some(misses_bounds_cache(builder, group, root, point)),
    }
}

/// Whether a shared or local group may leave its variable. Without a variable, shared memory is the sanitizer's to judge,
/// and the engines guard a thread's local memory themselves.
fn may_leave_variable(builder: &mut Builder, group: &AccessGroup, root: Value) -> Option<Value> {
    let Some((variable, start)) = &group.variable else {
        return (group.space == Space::Shared).then(|| builder.constant(Type::B1, 1));
    };
    let required = || group.elements.iter().map(|element| group.required_offsets(element));
    let lowest = required().map(|[start, _]| start).min()?;
    let end = required().map(|[_, end]| end).max()?;
    let variable_bytes = match variable.bytes {
        Some(bytes) => builder.constant(Type::B32, bytes.into()),
        None => builder.special(Special::DynamicSharedBytes),
    };
    // At how many offsets in the variable the group fits.
    let fitting_offsets = builder.add_imm(variable_bytes, (1 - (end - lowest)) as u64);
    let fitting_offsets = builder.binary_imm(Binary::MaxS, fitting_offsets, 0);
    let offset = builder.add_imm(root, (lowest - i64::from(*start)) as u64);
    Some(builder.compare(Compare::GeU, offset, fitting_offsets))
}

/// Whether a root is misaligned, or outside the [`BoundsCache`] of the point with this number.
fn misses_bounds_cache(builder: &mut Builder, group: &AccessGroup, root: Value, point: usize) -> Value {
    let Some(alignment) = group.root_alignment else { return builder.constant(Type::B1, 1) };
    let caches = builder.special(Special::BoundsCaches);
    let mut load_field = |field: usize| {
        let address = builder.add_imm(caches, (point * size_of::<BoundsCache>() + field) as u64);
        builder.load(Access::weak(Space::Global), address, Type::B64)
    };
    let lowest = load_field(offset_of!(BoundsCache, lowest));
    let count = load_field(offset_of!(BoundsCache, count));
    let distance = builder.sub(root, lowest);
    let is_outside = builder.compare(Compare::GeU, distance, count);
    let low_half = builder.resize(root, Type::B32);
    let misalignment = builder.and_imm(low_half, u64::from(alignment) - 1);
    let is_misaligned = builder.compare_imm(Compare::Ne, misalignment, 0);
    builder.or(is_outside, is_misaligned)
}
