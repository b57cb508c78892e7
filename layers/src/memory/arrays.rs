//! Enters arrays in the ledger. The driver keeps their layout to itself, so each counts as the sum of its elements.

use cuda_types::*;

use super::ledger::{AllocationKey, freeing};
use super::request::AllocationRequest;
use crate::api::{Api, Below, interceptors, replace};
use crate::pointers::{self, ToU64};

static BELOW: Below = Below::new();

/// No array is so large that it has more mipmap levels.
const MAX_LEVELS: u32 = 32;

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuArrayCreate_v2 cuArray3DCreate_v2 cuArrayDestroy cuMipmappedArrayCreate cuMipmappedArrayDestroy);
}

fn channel_bytes(format: CUarray_format) -> u64 {
    match format.name().unwrap_or_default() {
        name if name.contains("INT32") || name.contains("FLOAT") => 4,
        name if name.contains("INT16") || name.contains("HALF") => 2,
        _ => 1,
    }
}

fn array_bytes(array: CUDA_ARRAY3D_DESCRIPTOR, levels: u32) -> u64 {
    // Such an array gets its memory from `cuMemCreate`.
    if array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
        return 0;
    }
    let has_layers = array.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) != 0;
    let element_bytes = channel_bytes(array.Format) * u64::from(array.NumChannels);
    let level_bytes = |level: u32| {
        let depth = if has_layers { array.Depth } else { array.Depth >> level };
        let sides = [array.Width >> level, array.Height >> level, depth];
        sides.iter().fold(element_bytes, |bytes, &side| bytes.saturating_mul(side.max(1) as u64))
    };
    (0..levels.clamp(1, MAX_LEVELS)).map(level_bytes).fold(0, u64::saturating_add)
}

fn request(entry_point: &'static str, array: Option<CUDA_ARRAY3D_DESCRIPTOR>, levels: u32) -> AllocationRequest {
    AllocationRequest::on_device(entry_point, array.map_or(0, |array| array_bytes(array, levels)))
}

fn to_3d(array: CUDA_ARRAY_DESCRIPTOR) -> CUDA_ARRAY3D_DESCRIPTOR {
    let CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels } = array;
    CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Format, NumChannels, Depth: 0, Flags: 0 }
}

interceptors! { BELOW;
    fn cuArrayCreate_v2(out: *mut CUarray, array: *const CUDA_ARRAY_DESCRIPTOR) |forward| {
        // SAFETY: the entry point takes null or a pointer to a descriptor, and `out` is its output parameter.
        unsafe {
            request("cuArrayCreate", pointers::read(array).map(to_3d), 1).serve(AllocationKey::Array, out, forward)
        }
    }

    fn cuArray3DCreate_v2(out: *mut CUarray, array: *const CUDA_ARRAY3D_DESCRIPTOR) |forward| {
        // SAFETY: the entry point takes null or a pointer to a descriptor, and `out` is its output parameter.
        unsafe { request("cuArray3DCreate", pointers::read(array), 1).serve(AllocationKey::Array, out, forward) }
    }

    fn cuMipmappedArrayCreate(
        out: *mut CUmipmappedArray,
        array: *const CUDA_ARRAY3D_DESCRIPTOR,
        levels: u32,
    ) |forward| {
        // SAFETY: the entry point takes null or a pointer to a descriptor, and `out` is its output parameter.
        unsafe {
            request("cuMipmappedArrayCreate", pointers::read(array), levels).serve(AllocationKey::Array, out, forward)
        }
    }

    fn cuArrayDestroy(array: CUarray) |forward| {
        freeing(AllocationKey::Array(array.to_u64()), forward)
    }

    fn cuMipmappedArrayDestroy(array: CUmipmappedArray) |forward| {
        freeing(AllocationKey::Array(array.to_u64()), forward)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_halve_the_sides_but_not_the_layers() {
        let array = CUDA_ARRAY3D_DESCRIPTOR {
            Width: 8,
            Height: 2,
            Depth: 4,
            Format: CU_AD_FORMAT_HALF,
            NumChannels: 2,
            Flags: 0,
        };
        assert_eq!(array_bytes(array, 3), 4 * (64 + 8 + 2));
        let layered = CUDA_ARRAY3D_DESCRIPTOR { Flags: CUDA_ARRAY3D_LAYERED, ..array };
        assert_eq!(array_bytes(layered, 3), 4 * 4 * (16 + 4 + 2));
    }
}
