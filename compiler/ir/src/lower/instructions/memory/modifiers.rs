//! The modifiers that several of the memory instructions share.

use crate::Order;
use crate::lower::context::LoweringContext;
use crate::lower::types::PtxType;

/// The types that `mov`, `ld` and `st` carry.
pub(super) const DATA_TYPES: &[PtxType] = {
    use PtxType::*;
    &[B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64, Pred]
};

pub(super) const ADDRESS_TYPES: &[PtxType] = &[PtxType::U32, PtxType::U64];

/// Takes `.v2`, `.v4` or `.v8`. Without one the length is 1.
pub(super) fn take_vector_length(cx: &mut LoweringContext) -> usize {
    cx.take_choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
}

/// Takes the modifiers that only steer NVIDIA's caches, and the operand that `.L2::cache_hint` adds.
pub(super) fn ignore_cache_hints(cx: &mut LoweringContext) {
    if cx.take_flag("L2::cache_hint")
        && let Some((_policy, rest)) = cx.operands.split_last()
    {
        cx.operands = rest;
    }
    cx.modifiers.retain(|name| !name.starts_with("L1::") && !name.starts_with("L2::"));
}

/// Takes a memory order and its scope. The IR's orders hold for the whole system, which covers every scope.
pub(super) fn take_order(cx: &mut LoweringContext) -> Option<Order> {
    cx.ignore(&["cta", "cluster", "gpu", "sys", "mmio"]);
    cx.take_choice(&[
        ("weak", Order::Weak),
        ("volatile", Order::Relaxed),
        ("relaxed", Order::Relaxed),
        ("acquire", Order::Acquire),
        ("release", Order::Release),
        ("acq_rel", Order::AcquireRelease),
    ])
}
