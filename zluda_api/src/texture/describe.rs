//! Validates a view and a way of sampling, and makes the descriptor that kernels read.

use cuda_types::*;
use understudy_ir::texture::{Channel, Descriptor, Filter, ReadMode, Sampler, TextureAddressMode};

use super::resource::{Format, Resource};
use crate::memory::array::Geometry;
use crate::{Context, Error, Result, require};

pub const TEXTURE_FLAGS: u32 = CU_TRSF_READ_AS_INTEGER
    | CU_TRSF_NORMALIZED_COORDINATES
    | CU_TRSF_SRGB
    | CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION
    | CU_TRSF_SEAMLESS_CUBEMAP;

fn addressing(mode: CUaddress_mode) -> Result<TextureAddressMode> {
    let known =
        [TextureAddressMode::Wrap, TextureAddressMode::Clamp, TextureAddressMode::Mirror, TextureAddressMode::Border];
    known.get(mode.0 as usize).copied().ok_or_else(|| Error::invalid_value("unknown address mode"))
}

fn filter(mode: CUfilter_mode) -> Result<Filter> {
    [Filter::Point, Filter::Linear].get(mode.0 as usize).copied().ok_or_else(|| Error::invalid_value("unknown filter"))
}

/// A channel of the border colour, cut down to what a texel could hold. For integers, the float's bits are the value.
fn border_bits(colour: f32, channel: Channel, read_mode: ReadMode) -> u32 {
    let mask = u32::MAX >> (32 - 8 * channel.bytes());
    match channel.range() {
        None => channel.narrow(colour.to_bits()),
        Some(_) if read_mode == ReadMode::Stored => colour.to_bits() & mask,
        Some((least, most)) => ((colour * most as f32) as i64).clamp(least.max(-most), most) as u32 & mask,
    }
}

fn sampler(resource: &Resource, format: Format, description: &CUDA_TEXTURE_DESC) -> Result<Sampler> {
    require(description.flags & !TEXTURE_FLAGS == 0, "unknown texture flags")?;
    let has = |flag| description.flags & flag != 0;
    let (channel, is_fraction) = format.channel()?;
    let can_be_fraction = channel.range().is_some() && channel.bytes() < 4;
    let reads_fraction = is_fraction || (can_be_fraction && !has(CU_TRSF_READ_AS_INTEGER));
    let read_mode = if !reads_fraction {
        ReadMode::Stored
    } else if has(CU_TRSF_SRGB) && channel == Channel::U8 {
        ReadMode::StandardRgb
    } else {
        ReadMode::Fraction
    };
    let [x, y, z] = description.addressMode.map(addressing);
    let mut sampler = Sampler {
        channel,
        channels: format.channels as u8,
        read_mode,
        addressing: [x?, y?, z?],
        normalized: has(CU_TRSF_NORMALIZED_COORDINATES) || matches!(resource, Resource::Mipmapped(_)),
        filter: filter(description.filterMode)?,
        level_filter: filter(description.mipmapFilterMode)?,
        seamless: has(CU_TRSF_SEAMLESS_CUBEMAP),
        level_bias: description.mipmapLevelBias,
        level_range: [description.minMipmapLevelClamp, description.maxMipmapLevelClamp],
        border: std::array::from_fn(|at| {
            if at < format.channels as usize { border_bits(description.borderColor[at], channel, read_mode) } else { 0 }
        }),
    };
    // Integers are not interpolated.
    if read_mode == ReadMode::Stored && channel.range().is_some() {
        sampler.filter = Filter::Point;
        sampler.level_filter = Filter::Point;
    }
    Ok(sampler)
}

pub fn texture(
    context: &Context,
    resource: &Resource,
    description: &CUDA_TEXTURE_DESC,
    view: Option<&CUDA_RESOURCE_VIEW_DESC>,
) -> Result<Descriptor> {
    let (mut levels, mut layers) = resource.layout(context)?;
    let mut format = resource.format();
    if let Some(view) = view {
        let array =
            resource.arrays().first().ok_or_else(|| Error::invalid_value("only an array can have a view"))?.shape();
        format = format.viewed_as(view.format)?;
        let sides = [array.descriptor.Width, array.descriptor.Height, array.descriptor.Depth];
        require([view.width, view.height, view.depth] == sides, "the view's sides are not the array's")?;
        let kept =
            levels.get(view.firstMipmapLevel as usize..=view.lastMipmapLevel as usize).filter(|kept| !kept.is_empty());
        levels = kept.ok_or_else(|| Error::invalid_value("the array does not have the view's levels"))?.into();
        if array.descriptor.Flags & CUDA_ARRAY3D_LAYERED != 0 {
            require(
                view.firstLayer <= view.lastLayer && view.lastLayer < layers,
                "the array does not have the view's layers",
            )?;
            for level in &mut levels {
                level.address += u64::from(view.firstLayer) * level.slice_pitch;
            }
            layers = view.lastLayer - view.firstLayer + 1;
        }
    }
    // What `txq` gives in place of the height and the depth. The layers go in the first that the texture does not use.
    let queried = match resource.arrays().first().map(|array| array.shape().geometry) {
        None if matches!(resource, Resource::Linear { .. }) => [Some(0), Some(0)],
        None | Some(Geometry::Line | Geometry::Plane | Geometry::Cube) => [None, Some(0)],
        Some(Geometry::Volume) => [None, None],
        Some(Geometry::LayeredLine) => [Some(layers), Some(0)],
        Some(Geometry::LayeredPlane) => [None, Some(layers)],
        Some(Geometry::LayeredCube) => [None, Some(layers / 6)],
    };
    Ok(Descriptor { sampler: sampler(resource, format, description)?, layers, queried, levels })
}

pub fn surface(context: &Context, resource: &Resource) -> Result<Descriptor> {
    require(matches!(resource, Resource::Array(_)), "a surface must be a single array")?;
    let description = CUDA_TEXTURE_DESC { flags: CU_TRSF_READ_AS_INTEGER, ..Default::default() };
    let mut descriptor = texture(context, resource, &description, None)?;
    match resource.arrays()[0].shape().geometry {
        Geometry::Line => descriptor.queried[0] = Some(0),
        Geometry::Cube | Geometry::LayeredCube => descriptor.queried[1] = Some(descriptor.layers),
        _ => {}
    }
    Ok(descriptor)
}
