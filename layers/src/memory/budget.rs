//! The interceptors that only a budget needs: those that report a device's size, and a graph's allocations.

use cuda_types::*;

use super::ledger::{self, MemoryLocation};
use super::request::AllocationRequest;
use crate::api::{Api, Below, interceptors, replace};
use crate::config::config;
use crate::driver;
use crate::pointers::{self, ToU64, read_output};

static BELOW: Below = Below::new();

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemGetInfo cuMemGetInfo_v2 cuDeviceTotalMem cuDeviceTotalMem_v2 cuGraphAddMemAllocNode);
}

/// Lowers a size that the driver has given to at most `limit`.
///
/// # Safety
/// `size` is null, or the driver has just written through it.
unsafe fn clamp_output<T: ToU64 + TryFrom<u64>>(size: *mut T, limit: u64) {
    // SAFETY: a null pointer reads as zero and so is not written. Any other is valid, as the driver has written there.
    unsafe {
        if read_output(size) > limit
            && let Ok(limit) = T::try_from(limit)
        {
            size.write(limit);
        }
    }
}

/// The entry points that exist with 32-bit and with 64-bit sizes.
macro_rules! for_width {
    ($size:ty: $get_info:ident $total_mem:ident) => {
        interceptors! { BELOW;
            fn $get_info(free: *mut $size, total: *mut $size) |forward| {
                let result = forward();
                if result == CUDA_SUCCESS
                    && let Some(budget) = config().budget
                {
                    let used = driver::current_device().map(MemoryLocation::Device).map_or(0, ledger::used);
                    // SAFETY: the call has succeeded, and these are its output parameters.
                    unsafe {
                        clamp_output(free, budget.saturating_sub(used));
                        clamp_output(total, budget);
                    }
                }
                result
            }

            fn $total_mem(total: *mut $size, device: CUdevice) |forward| {
                let result = forward();
                if result == CUDA_SUCCESS
                    && let Some(budget) = config().budget
                {
                    // SAFETY: the call has succeeded, and `total` is its output parameter.
                    unsafe { clamp_output(total, budget) };
                }
                result
            }
        }
    };
}

for_width!(u32: cuMemGetInfo cuDeviceTotalMem);
for_width!(usize: cuMemGetInfo_v2 cuDeviceTotalMem_v2);

interceptors! { BELOW;
    fn cuGraphAddMemAllocNode(
        out: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        count: usize,
        parameters: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
    ) |forward| {
        // SAFETY: the entry point takes null or a pointer to the node's parameters.
        let Some(node) = (unsafe { pointers::read(parameters) }) else { return forward() };
        let request = AllocationRequest {
            entry_point: "cuGraphAddMemAllocNode",
            bytes: node.bytesize.to_u64(),
            location: Some(node.poolProps.location.into()),
            owner: None,
        };
        request.serve_for_graph(forward)
    }
}
