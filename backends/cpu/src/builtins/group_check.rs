//! The slow path of an affine access group with 64-bit addresses: [`GROUP_CHECK_SITE`](understudy_ir::abi::GROUP_CHECK_SITE).

use understudy_backend::lanes::{LaneVector, lanes_of};
use understudy_ir::LANES;
use understudy_ir::abi::GroupLayout;

use super::addresses::WarpAddresses;
use crate::exec::{ExecResult, ExecutionContext};

/// Checks the group's two ends in each lane of `mask`, and gives the host's address for its root.
pub fn check(context: &mut ExecutionContext, layout: &GroupLayout, root: u64, mask: u32) -> ExecResult<u64> {
    let lane_offset = |lane: usize| -> i64 {
        let strides = layout.strides.iter().enumerate().filter(|(bit, _)| lane >> bit & 1 == 1);
        strides.map(|(_, &stride)| i64::from(stride)).sum()
    };
    let mut distance = 0;
    for (site, offset) in layout.sites.into_iter().zip(layout.offsets) {
        let site = &context.kernel().sites[site as usize].site;
        context.line = site.line;
        let mut lanes: [u64; LANES] =
            std::array::from_fn(|lane| root.wrapping_add_signed(i64::from(offset) + lane_offset(lane)));
        let vector = LaneVector(lanes.as_mut_ptr().cast());
        // SAFETY: the vector has 64-bit lanes, and outlives `addresses` unchanged.
        let addresses = unsafe { WarpAddresses::<u64>::new(context, site, vector, layout.alignment_bits as usize + 1) };
        for lane in lanes_of(mask) {
            distance = (addresses.of::<u8>(lane)? as u64).wrapping_sub(addresses.lanes[lane]);
        }
    }
    context.line = 0;
    context.publish_remembered_range();
    Ok(root.wrapping_add(distance))
}
