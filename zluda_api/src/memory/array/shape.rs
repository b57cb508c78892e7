//! An array's descriptor, checked against the limits that the device reports.

use cuda_types::*;
use understudy_backend::Extent;

use super::Element;
use crate::error::require_feature;
use crate::{Device, Error, Result, require};

const PLAIN_FLAGS: u32 = CUDA_ARRAY3D_LAYERED
    | CUDA_ARRAY3D_SURFACE_LDST
    | CUDA_ARRAY3D_CUBEMAP
    | CUDA_ARRAY3D_TEXTURE_GATHER
    | CUDA_ARRAY3D_DEFERRED_MAPPING
    | CUDA_ARRAY3D_DEPTH_TEXTURE
    | CUDA_ARRAY3D_COLOR_ATTACHMENT;
const UNSUPPORTED_FLAGS: u32 = CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_VIDEO_ENCODE_DECODE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    Line,
    Plane,
    Volume,
    LayeredLine,
    LayeredPlane,
    Cube,
    LayeredCube,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Levels {
    One,
    Mipmapped,
}

#[derive(Clone, Copy)]
pub struct ArrayShape {
    pub descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    pub element: Element,
    pub geometry: Geometry,
}

impl ArrayShape {
    pub fn check(device: &Device, descriptor: CUDA_ARRAY3D_DESCRIPTOR, levels: Levels) -> Result<Self> {
        require_feature(device.capabilities().features.textures, "CUDA arrays")?;
        let CUDA_ARRAY3D_DESCRIPTOR { Width: width, Height: height, Depth: depth, Flags: flags, .. } = descriptor;
        let element = Element::of(descriptor.Format, descriptor.NumChannels)?;
        require(flags & !(PLAIN_FLAGS | UNSUPPORTED_FLAGS) == 0, "unknown flags for an array")?;
        if flags & UNSUPPORTED_FLAGS != 0 {
            return Err(Error::unsupported("an array that is sparse or meant for video"));
        }
        let is_cubemap = flags & CUDA_ARRAY3D_CUBEMAP != 0;
        let is_layered = flags & CUDA_ARRAY3D_LAYERED != 0;
        let geometry = match (is_cubemap, is_layered, width, height, depth) {
            (false, false, 1.., 0, 0) => Geometry::Line,
            (false, false, 1.., 1.., 0) => Geometry::Plane,
            (false, false, 1.., 1.., 1..) => Geometry::Volume,
            (false, true, 1.., 0, 1..) => Geometry::LayeredLine,
            (false, true, 1.., 1.., 1..) => Geometry::LayeredPlane,
            (true, false, 1.., _, 6) if width == height => Geometry::Cube,
            (true, true, 1.., _, 1..) if width == height && depth.is_multiple_of(6) => Geometry::LayeredCube,
            _ => return Err(Error::invalid_value("the array's sides do not suit its flags")),
        };
        require(element.side == 1 || height != 0, "a compressed array needs a height")?;
        let gathers = flags & CUDA_ARRAY3D_TEXTURE_GATHER != 0;
        require(!gathers || geometry == Geometry::Plane, "only a 2D array can be gathered from")?;
        let shape = Self { descriptor, element, geometry };
        require(shape.is_within(device, levels), "the array is larger than the device allows")?;
        Ok(shape)
    }

    /// The storage that it takes, in bytes, rows and slices.
    pub fn extent(&self) -> Extent {
        let elements = |texels: usize| (texels.max(1) as u64).div_ceil(self.element.side);
        let CUDA_ARRAY3D_DESCRIPTOR { Width: width, Height: height, Depth: depth, .. } = self.descriptor;
        Extent { width: elements(width) * self.element.bytes, height: elements(height), depth: depth.max(1) as u64 }
    }

    /// How many levels it takes to come down to one texel.
    pub fn most_levels(&self) -> u32 {
        let depth = if self.geometry == Geometry::Volume { self.descriptor.Depth } else { 0 };
        self.descriptor.Width.max(self.descriptor.Height).max(depth).ilog2() + 1
    }

    pub fn level(mut self, level: u32) -> Self {
        let shrink = |side: &mut usize| *side = (*side >> level).max(usize::from(*side != 0));
        shrink(&mut self.descriptor.Width);
        shrink(&mut self.descriptor.Height);
        if self.geometry == Geometry::Volume {
            shrink(&mut self.descriptor.Depth);
        }
        self
    }

    fn is_within(&self, device: &Device, levels: Levels) -> bool {
        let CUDA_ARRAY3D_DESCRIPTOR { Width: width, Height: height, Depth: depth, Flags: flags, .. } = self.descriptor;
        let fits = |limits: &[(usize, CUdevice_attribute)]| {
            limits.iter().all(|&(side, limit)| device.attribute(limit).is_ok_and(|limit| side <= limit as usize))
        };
        let is_surface = flags & CUDA_ARRAY3D_SURFACE_LDST != 0;
        match self.geometry {
            Geometry::Line if is_surface => fits(&[(width, CU_DEVICE_ATTRIBUTE_MAXIMUM_SURFACE1D_WIDTH)]),
            Geometry::Line if levels == Levels::Mipmapped => {
                fits(&[(width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH)])
            }
            Geometry::Line => fits(&[(width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH)]),
            Geometry::Plane if flags & CUDA_ARRAY3D_TEXTURE_GATHER != 0 => fits(&[
                (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_WIDTH),
                (height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_GATHER_HEIGHT),
            ]),
            Geometry::Plane if levels == Levels::Mipmapped => fits(&[
                (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH),
                (height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT),
            ]),
            Geometry::Plane => fits(&[
                (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH),
                (height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT),
            ]),
            Geometry::Volume => {
                fits(&[
                    (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH),
                    (height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT),
                    (depth, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH),
                ]) || (!is_surface
                    && fits(&[
                        (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE),
                        (height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE),
                        (depth, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE),
                    ]))
            }
            Geometry::LayeredLine => fits(&[
                (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_WIDTH),
                (depth, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LAYERED_LAYERS),
            ]),
            Geometry::LayeredPlane => fits(&[
                (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_WIDTH),
                (height, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_HEIGHT),
                (depth, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LAYERED_LAYERS),
            ]),
            Geometry::Cube => fits(&[(width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_WIDTH)]),
            Geometry::LayeredCube => fits(&[
                (width, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH),
                (depth, CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS),
            ]),
        }
    }
}
