//! Loads and stores that an engine cannot do by itself: one copy if the access is coalesced, or else a gather or
//! scatter.

use std::sync::atomic::{Ordering, fence};

use understudy_backend::lanes::{Lane, LaneVector};
use understudy_backend::with_lane;
use understudy_ir::{LANES, Order, Type};

use super::addresses::{WarpAddresses, for_lanes};
use crate::exec::traps::access::{self, Bits128};
use crate::exec::{Builtin, CallSite, ExecResult, ExecutionContext};

/// The builtin of a load or store. Its operands are the address, and then the values that lie side by side there.
pub fn builtin_for(site: &CallSite) -> Builtin {
    let access = site.access.expect("the site is an access");
    let address_type = access.space.address_type();
    let values = if access.writes() { &site.args[1..] } else { &site.results[..] };
    if access.is_ordered() && values == [Type::B64; 2] && address_type == Type::B64 {
        return if access.writes() { store_128 } else { load_128 };
    }
    with_lane!(address_type, [B32 u32, B64 u64], A => with_lane!(values[0], T => {
        if access.writes() { store::<A, T> } else { load::<A, T> }
    }))
}

/// The fence that follows an acquiring load, or precedes a releasing store.
#[inline(always)]
fn fence_if_needed(site: &CallSite) {
    if site.access.is_some_and(|access| access.order > Order::Relaxed) {
        fence(Ordering::AcqRel);
    }
}

/// A [`Builtin`].
unsafe fn load<A: Lane, T: Lane>(
    context: &ExecutionContext,
    site: &CallSite,
    mask: u32,
    operands: &[LaneVector],
) -> ExecResult {
    let values = &operands[1..];
    // SAFETY: `builtin_for` took `A` and `T` from the site's types. Each lane's access covers one `T` for each value.
    unsafe {
        let addresses = WarpAddresses::<A>::new(context, site, operands[0], size_of::<T>() * values.len());
        if let Some(first) = addresses.coalesced::<T>(mask)? {
            addresses.copy(values[0].lanes_mut(), first)?;
        } else {
            for (index, vector) in values.iter().enumerate() {
                let lanes = vector.lanes_mut::<T>();
                for_lanes!(lane in mask, {
                    addresses.copy(&mut lanes[lane], addresses.of::<T>(lane)?.wrapping_add(index))?;
                });
            }
        }
    }
    fence_if_needed(site);
    Ok(())
}

/// A [`Builtin`].
unsafe fn store<A: Lane, T: Lane>(
    context: &ExecutionContext,
    site: &CallSite,
    mask: u32,
    operands: &[LaneVector],
) -> ExecResult {
    let values = &operands[1..];
    fence_if_needed(site);
    // SAFETY: `builtin_for` took `A` and `T` from the site's types. Each lane's access covers one `T` for each value.
    unsafe {
        let addresses = WarpAddresses::<A>::new(context, site, operands[0], size_of::<T>() * values.len());
        if let Some(first) = addresses.coalesced::<T>(mask)? {
            return addresses.copy(first, values[0].lanes());
        }
        for (index, vector) in values.iter().enumerate() {
            let lanes = vector.lanes::<T>();
            for_lanes!(lane in mask, {
                addresses.copy(addresses.of::<T>(lane)?.wrapping_add(index), &lanes[lane])?;
            });
        }
    }
    Ok(())
}

/// A [`Builtin`] that reads 16 bytes in one piece. CUB's look-back reads a status and a value that another block wrote
/// together.
unsafe fn load_128(context: &ExecutionContext, site: &CallSite, mask: u32, operands: &[LaneVector]) -> ExecResult {
    fence_if_needed(site);
    // SAFETY: `builtin_for` found all three operands to be `B64`. `of` checks the alignment of the kernel's addresses.
    unsafe {
        let addresses = WarpAddresses::<u64>::new(context, site, operands[0], size_of::<Bits128>());
        for_lanes!(lane in mask, {
            let [low, high] = access::load_128(addresses.of(lane)?).map_err(|address| context.bad_address(address))?;
            operands[1].lanes_mut()[lane] = low;
            operands[2].lanes_mut()[lane] = high;
        });
    }
    fence_if_needed(site);
    Ok(())
}

/// A [`Builtin`] that writes 16 bytes in one piece.
unsafe fn store_128(context: &ExecutionContext, site: &CallSite, mask: u32, operands: &[LaneVector]) -> ExecResult {
    fence_if_needed(site);
    // SAFETY: `builtin_for` found all three operands to be `B64`. `of` checks the alignment of the kernel's addresses.
    unsafe {
        let addresses = WarpAddresses::<u64>::new(context, site, operands[0], size_of::<Bits128>());
        for_lanes!(lane in mask, {
            let value = [operands[1].lanes()[lane], operands[2].lanes()[lane]];
            access::store_128(addresses.of(lane)?, value).map_err(|address| context.bad_address(address))?;
        });
    }
    fence_if_needed(site);
    Ok(())
}
