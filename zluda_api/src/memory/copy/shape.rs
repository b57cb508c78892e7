//! Copies of boxes, between pitched memory and arrays.

use cuda_types::*;
use understudy_backend::{Access, Address, Extent, Memcpy, Pitched};

use super::{Claim, Plan, span};
use crate::memory::Memory;
use crate::memory::allocation::Residence;
use crate::memory::array::{Array, Geometry};
use crate::{Error, Live, LiveCheck, Result, require};

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`.
const MAX_PITCH: u64 = i32::MAX as u64;

pub enum Place {
    /// A pitch or a number of rows that is zero is as small as it can be.
    Linear {
        address: Address,
        claim: Claim,
        pitch: u64,
        /// The rows in a slice.
        rows: u64,
    },
    Array(CUarray),
}

/// One end of a copy.
pub struct End {
    pub place: Place,
    /// Where the box starts, in bytes, rows and slices.
    pub origin: [u64; 3],
}

impl End {
    /// For a copy of one row.
    pub fn row(address: Address, claim: Claim) -> Self {
        Self { place: Place::Linear { address, claim, pitch: 0, rows: 0 }, origin: [0; 3] }
    }

    fn is_layered_line(&self) -> bool {
        let Place::Array(handle) = self.place else { return false };
        find_array(handle).is_ok_and(|array| array.shape().geometry == Geometry::LayeredLine)
    }

    fn resolve(&self, memory: &Memory, extent: Extent, access: Access) -> Result<(Pitched, Residence)> {
        let [x, y, z] = self.origin;
        let fits = |start: u64, length: u64, room: u64| start.checked_add(length).is_some_and(|end| end <= room);
        let corner = |address: Address, row_pitch: u64, slice_pitch: u64| {
            let rows = row_pitch.saturating_mul(y).saturating_add(slice_pitch.saturating_mul(z));
            Pitched { address: address.saturating_add(rows).saturating_add(x), row_pitch, slice_pitch }
        };
        match self.place {
            Place::Linear { address, claim, pitch, rows } => {
                require(address != 0, "a copy's pointer is null")?;
                let table = memory.table.read();
                // In such memory NVIDIA's driver takes the origin for a plain offset, and programs count on that.
                let is_lenient = || table.find(address).is_ok_and(|found| found.kind.is_virtual());
                let step = |given: u64, start: u64, length: u64, reason| match given {
                    0 => Ok(start.saturating_add(length)),
                    _ => {
                        require(fits(start, length, given) || (length <= given && is_lenient()), reason).map(|()| given)
                    }
                };
                let pitch = step(pitch, x, extent.width, "a row runs past the pitch")?;
                let rows = step(rows, y, extent.height, "a slice runs past its height")?;
                require(pitch <= MAX_PITCH || (extent.height, extent.depth) == (1, 1), "the pitch is too large")?;
                let side = corner(address, pitch, pitch.saturating_mul(rows));
                Ok((side, table.reach(side.address, span(side, extent), claim, access)?))
            }
            Place::Array(handle) => {
                let array = find_array(handle)?;
                require(array.has_memory(), "no memory is mapped to the array")?;
                let room = array.extent();
                let is_inside = fits(x, extent.width, room.width) && fits(y, extent.height, room.height);
                require(is_inside && fits(z, extent.depth, room.depth), "the copy runs past the array")?;
                Ok((corner(array.address(), room.width, room.width * room.height), Residence::Device))
            }
        }
    }
}

/// In a copy, unlike elsewhere, a null array is a bad value and not a bad handle.
pub(super) fn find_array(handle: CUarray) -> Result<Live<Array>> {
    require(handle != CUarray::NULL, "a copy's array is null").and_then(|()| LiveCheck::find(handle))
}

/// One end of a `CUDA_MEMCPY3D`, given its fields in their order.
macro_rules! end {
    ($copy:ident: $x:ident $y:ident $z:ident  $type:ident $host:ident $device:ident $array:ident $pitch:ident $rows:ident) => {{
        let linear =
            |address, claim| Place::Linear { address, claim, pitch: $copy.$pitch as u64, rows: $copy.$rows as u64 };
        let place = match $copy.$type {
            CU_MEMORYTYPE_HOST => linear($copy.$host as Address, Claim::Any),
            CU_MEMORYTYPE_DEVICE => linear($copy.$device, Claim::Device),
            CU_MEMORYTYPE_UNIFIED => linear($copy.$device, Claim::Any),
            CU_MEMORYTYPE_ARRAY => Place::Array($copy.$array),
            _ => return Err(Error::invalid_value("unknown type of memory")),
        };
        End { place, origin: [$copy.$x, $copy.$y, $copy.$z].map(|start| start as u64) }
    }};
}

impl Memory {
    /// The checked copy, or `None` if it is empty.
    pub fn plan_3d(&self, copy: &CUDA_MEMCPY3D) -> Result<Option<Plan>> {
        let extent = Extent { width: copy.WidthInBytes as u64, height: copy.Height as u64, depth: copy.Depth as u64 };
        if extent.bytes() == 0 {
            return Ok(None);
        }
        let from = end!(copy: srcXInBytes srcY srcZ  srcMemoryType srcHost srcDevice srcArray srcPitch srcHeight);
        let to = end!(copy: dstXInBytes dstY dstZ  dstMemoryType dstHost dstDevice dstArray dstPitch dstHeight);
        self.plan_box(&to, &from, extent)
    }

    /// The checked copy, or `None` if it is empty.
    pub fn plan_box(&self, to: &End, from: &End, mut extent: Extent) -> Result<Option<Plan>> {
        if extent.bytes() == 0 {
            return Ok(None);
        }
        let has_lines = extent.depth > 1 && (to.is_layered_line() || from.is_layered_line());
        let resolve = |end: &End, access| {
            let (mut side, residence) = end.resolve(self, extent, access)?;
            // NVIDIA's driver copies such layers to or from consecutive rows of device memory, whatever its height.
            if has_lines && residence == Residence::Device && matches!(end.place, Place::Linear { .. }) {
                side.slice_pitch = side.row_pitch;
            }
            Ok::<_, Error>((side, residence))
        };
        let ((to_side, to), (from_side, from)) = (resolve(to, Access::ReadWrite)?, resolve(from, Access::Read)?);
        if [to_side, from_side].iter().all(|&side| span(side, extent) == extent.bytes()) {
            extent = Extent::linear(extent.bytes());
        }
        Ok(Some(Plan { transfer: Memcpy { to: to_side, from: from_side, extent, staging: None }, to, from }))
    }
}
