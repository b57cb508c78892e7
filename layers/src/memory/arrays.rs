//! Enters arrays in the ledger. The driver keeps their layout to itself, so each counts as the sum of its elements.

use cuda_types::*;

use super::ledger::{Key, freeing};
use super::{BELOW, Request, given};
use crate::api::{Api, call, replace};

pub fn install(api: &mut Api) {
    replace!(api: cuArrayCreate_v2 cuArray3DCreate_v2 cuArrayDestroy cuMipmappedArrayCreate cuMipmappedArrayDestroy);
}

fn channel_bytes(format: CUarray_format) -> u64 {
    match format.name().unwrap_or_default() {
        name if name.contains("INT32") || name.contains("FLOAT") => 4,
        name if name.contains("INT16") || name.contains("HALF") => 2,
        _ => 1,
    }
}

fn bytes(shape: CUDA_ARRAY3D_DESCRIPTOR, levels: u32) -> u64 {
    // Such an array gets its memory from `cuMemCreate`.
    if shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
        return 0;
    }
    let has_layers = shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) != 0;
    let element = channel_bytes(shape.Format) * u64::from(shape.NumChannels);
    let level = |level: u32| {
        let sides = [shape.Width >> level, shape.Height >> level, shape.Depth >> if has_layers { 0 } else { level }];
        sides.iter().fold(element, |bytes, &side| bytes.saturating_mul(side.max(1) as u64))
    };
    (0..levels.clamp(1, 32)).map(level).fold(0, u64::saturating_add)
}

fn request(call: &'static str, shape: Option<CUDA_ARRAY3D_DESCRIPTOR>, levels: u32) -> Request {
    Request::on_device(call, shape.map_or(0, |shape| bytes(shape, levels)))
}

unsafe extern "system" fn cuArrayCreate_v2(out: *mut CUarray, shape: *const CUDA_ARRAY_DESCRIPTOR) -> CUresult {
    let solid = given(shape).map(|CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels }| {
        CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Format, NumChannels, Depth: 0, Flags: 0 }
    });
    request("cuArrayCreate", solid, 1).serve(Key::Array, out, || call!(BELOW.cuArrayCreate_v2(out, shape)))
}

unsafe extern "system" fn cuArray3DCreate_v2(out: *mut CUarray, shape: *const CUDA_ARRAY3D_DESCRIPTOR) -> CUresult {
    request("cuArray3DCreate", given(shape), 1).serve(Key::Array, out, || call!(BELOW.cuArray3DCreate_v2(out, shape)))
}

unsafe extern "system" fn cuMipmappedArrayCreate(
    out: *mut CUmipmappedArray,
    shape: *const CUDA_ARRAY3D_DESCRIPTOR,
    levels: u32,
) -> CUresult {
    let request = request("cuMipmappedArrayCreate", given(shape), levels);
    request.serve(Key::Array, out, || call!(BELOW.cuMipmappedArrayCreate(out, shape, levels)))
}

unsafe extern "system" fn cuArrayDestroy(array: CUarray) -> CUresult {
    freeing(Key::Array(array.0 as u64), || call!(BELOW.cuArrayDestroy(array)))
}

unsafe extern "system" fn cuMipmappedArrayDestroy(array: CUmipmappedArray) -> CUresult {
    freeing(Key::Array(array.0 as u64), || call!(BELOW.cuMipmappedArrayDestroy(array)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_halve_the_sides_but_not_the_layers() {
        let (Format, NumChannels) = (CU_AD_FORMAT_HALF, 2);
        let shape = CUDA_ARRAY3D_DESCRIPTOR { Width: 8, Height: 2, Depth: 4, Format, NumChannels, Flags: 0 };
        assert_eq!(bytes(shape, 3), 4 * (64 + 8 + 2));
        assert_eq!(bytes(CUDA_ARRAY3D_DESCRIPTOR { Flags: CUDA_ARRAY3D_LAYERED, ..shape }, 3), 4 * 4 * (16 + 4 + 2));
    }
}
