//! Memcpys in two and three dimensions, between pitched memory and arrays.

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Access, Address, Extent, Memcpy, Pitched};

use super::{GivenRecord, MemcpyOperation, Pointer};
use crate::memory::array::{Array, Geometry};
use crate::memory::{Memory, MemoryKind};
use crate::operation::bounds::span;
use crate::{Context, Error, Live, LiveCheck, Result, require};

/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH`.
const MAX_PITCH: u64 = i32::MAX as u64;

pub(super) enum OperandMemory {
    /// A pitch or a number of rows that is zero is as small as it can be.
    Linear {
        pointer: Pointer,
        pitch: u64,
        /// The rows in a slice.
        rows: u64,
    },
    Array(CUarray),
}

/// The source or the destination of a memcpy.
pub struct Operand {
    pub(super) memory: OperandMemory,
    /// Where the copy starts, in bytes, rows and slices.
    pub(super) origin: [u64; 3],
}

/// Whether `length` from `start` ends within `room`.
fn fits(start: u64, length: u64, room: u64) -> bool {
    start.checked_add(length).is_some_and(|end| end <= room)
}

impl Operand {
    /// For a copy of one row.
    pub fn row(pointer: Pointer) -> Self {
        Self { memory: OperandMemory::Linear { pointer, pitch: 0, rows: 0 }, origin: [0; 3] }
    }

    /// From `offset` bytes into an array's first row.
    pub fn array_row(array: CUarray, offset: u64) -> Self {
        Self { memory: OperandMemory::Array(array), origin: [offset, 0, 0] }
    }

    fn is_layered_line(&self) -> bool {
        let OperandMemory::Array(handle) = self.memory else { return false };
        find_array(handle).is_ok_and(|array| array.shape().geometry == Geometry::LayeredLine)
    }

    /// Moves from the start of some memory to the origin.
    fn at_origin(&self, start: Address, row_pitch: u64, slice_pitch: u64) -> Pitched {
        let [x, y, z] = self.origin;
        let offset = row_pitch.saturating_mul(y).saturating_add(slice_pitch.saturating_mul(z)).saturating_add(x);
        Pitched { address: start.saturating_add(offset), row_pitch, slice_pitch }
    }

    fn validate(&self, memory: &Memory, extent: Extent, access: Access) -> Result<(Pitched, MemoryKind)> {
        let [x, y, z] = self.origin;
        match self.memory {
            OperandMemory::Linear { pointer, pitch, rows } => {
                require(pointer.address != 0, "a copy's pointer is null")?;
                let map = memory.address_map();
                // In such memory NVIDIA's driver takes the origin for a plain offset, and programs count on that.
                let is_lenient = || map.find(pointer.address).is_ok_and(|found| found.kind.is_virtual());
                let stride = |given: u64, start: u64, length: u64, reason| -> Result<u64> {
                    if given == 0 {
                        return Ok(start.saturating_add(length));
                    }
                    require(fits(start, length, given) || (length <= given && is_lenient()), reason)?;
                    Ok(given)
                };
                let pitch = stride(pitch, x, extent.width, "a row runs past the pitch")?;
                let rows = stride(rows, y, extent.height, "a slice runs past its height")?;
                let is_one_row = extent.height == 1 && extent.depth == 1;
                require(pitch <= MAX_PITCH || is_one_row, "the pitch is too large")?;
                let end = self.at_origin(pointer.address, pitch, pitch.saturating_mul(rows));
                Ok((end, map.validate_range(end.address, span(end, extent), pointer.expected, access)?))
            }
            OperandMemory::Array(handle) => {
                let array = find_array(handle)?;
                require(array.has_memory(), "no memory is mapped to the array")?;
                let room = array.extent();
                let is_inside = fits(x, extent.width, room.width)
                    && fits(y, extent.height, room.height)
                    && fits(z, extent.depth, room.depth);
                require(is_inside, "the copy runs past the array")?;
                Ok((self.at_origin(array.address(), room.width, room.width * room.height), MemoryKind::Device))
            }
        }
    }
}

/// In a copy, unlike elsewhere, a null array is a bad value and not a bad handle.
pub(super) fn find_array(handle: CUarray) -> Result<Live<Array>> {
    require(handle != CUarray::NULL, "a copy's array is null")?;
    LiveCheck::find(handle)
}

/// The `src` or the `dst` fields of a `CUDA_MEMCPY3D`.
struct OperandFields {
    memory_type: CUmemorytype,
    host: *const c_void,
    device: CUdeviceptr,
    array: CUarray,
    pitch: usize,
    rows: usize,
    origin: [usize; 3],
}

impl OperandFields {
    fn source(record: &CUDA_MEMCPY3D) -> Self {
        Self {
            memory_type: record.srcMemoryType,
            host: record.srcHost,
            device: record.srcDevice,
            array: record.srcArray,
            pitch: record.srcPitch,
            rows: record.srcHeight,
            origin: [record.srcXInBytes, record.srcY, record.srcZ],
        }
    }

    fn destination(record: &CUDA_MEMCPY3D) -> Self {
        Self {
            memory_type: record.dstMemoryType,
            host: record.dstHost,
            device: record.dstDevice,
            array: record.dstArray,
            pitch: record.dstPitch,
            rows: record.dstHeight,
            origin: [record.dstXInBytes, record.dstY, record.dstZ],
        }
    }

    /// The inverse of [`OperandFields::parse`].
    fn of(operand: &Operand, memory: &Memory) -> Self {
        let origin = operand.origin.map(|start| start as usize);
        match operand.memory {
            OperandMemory::Linear { pointer, pitch, rows } => Self {
                memory_type: memory.memory_type(pointer.address),
                host: pointer.address as *const c_void,
                device: pointer.address,
                array: CUarray::NULL,
                pitch: pitch as usize,
                rows: rows as usize,
                origin,
            },
            OperandMemory::Array(array) => Self {
                memory_type: CU_MEMORYTYPE_ARRAY,
                host: std::ptr::null(),
                device: 0,
                array,
                pitch: 0,
                rows: 0,
                origin,
            },
        }
    }

    fn parse(self) -> Result<Operand> {
        let linear = |pointer| OperandMemory::Linear { pointer, pitch: self.pitch as u64, rows: self.rows as u64 };
        let memory = match self.memory_type {
            CU_MEMORYTYPE_HOST => linear(Pointer::host(self.host)),
            CU_MEMORYTYPE_DEVICE => linear(Pointer::device(self.device)),
            CU_MEMORYTYPE_UNIFIED => linear(Pointer::any(self.device)),
            CU_MEMORYTYPE_ARRAY => OperandMemory::Array(self.array),
            _ => return Err(Error::invalid_value("unknown type of memory")),
        };
        Ok(Operand { memory, origin: self.origin.map(|start| start as u64) })
    }
}

fn record_of(to: OperandFields, from: OperandFields, extent: Extent) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcMemoryType: from.memory_type,
        srcHost: from.host,
        srcDevice: from.device,
        srcArray: from.array,
        srcPitch: from.pitch,
        srcHeight: from.rows,
        srcXInBytes: from.origin[0],
        srcY: from.origin[1],
        srcZ: from.origin[2],
        dstMemoryType: to.memory_type,
        dstHost: to.host.cast_mut(),
        dstDevice: to.device,
        dstArray: to.array,
        dstPitch: to.pitch,
        dstHeight: to.rows,
        dstXInBytes: to.origin[0],
        dstY: to.origin[1],
        dstZ: to.origin[2],
        WidthInBytes: extent.width as usize,
        Height: extent.height as usize,
        Depth: extent.depth as usize,
        ..Default::default()
    }
}

impl MemcpyOperation {
    /// `cuMemcpy3D`. `None` if it is empty.
    ///
    /// # Safety
    /// Any [pageable memory](super#pageable-memory) that it names is valid for it.
    pub unsafe fn from_record(context: &'static Context, record: &CUDA_MEMCPY3D) -> Result<Option<Self>> {
        let extent =
            Extent { width: record.WidthInBytes as u64, height: record.Height as u64, depth: record.Depth as u64 };
        if extent.bytes() == 0 {
            return Ok(None);
        }
        let from = OperandFields::source(record).parse()?;
        let to = OperandFields::destination(record).parse()?;
        // SAFETY: the operands name the record's memory and no other, and its pageable part is valid.
        unsafe { Self::pitched(context, &to, &from, extent) }
    }

    /// The same for a memcpy node, which remembers its record.
    ///
    /// # Safety
    /// Any [pageable memory](super#pageable-memory) that it names is valid for it.
    pub unsafe fn for_node(context: &'static Context, record: &CUDA_MEMCPY3D) -> Result<Option<Self>> {
        // SAFETY: the record's pageable memory is valid.
        let memcpy = unsafe { Self::from_record(context, record) }?;
        Ok(memcpy.map(|memcpy| Self { given: Some(Arc::new(GivenRecord(*record))), ..memcpy }))
    }

    /// `None` if it is empty.
    ///
    /// # Safety
    /// Any [pageable memory](super#pageable-memory) that it names is valid for it.
    pub unsafe fn pitched(
        context: &'static Context,
        to: &Operand,
        from: &Operand,
        extent: Extent,
    ) -> Result<Option<Self>> {
        if extent.bytes() == 0 {
            return Ok(None);
        }
        let has_layered_lines = extent.depth > 1 && (to.is_layered_line() || from.is_layered_line());
        let validate = |operand: &Operand, access| -> Result<_> {
            let (mut end, kind) = operand.validate(&context.driver().memory, extent, access)?;
            // NVIDIA's driver copies such layers to or from consecutive rows of device memory, whatever its height.
            let is_linear = matches!(operand.memory, OperandMemory::Linear { .. });
            if has_layered_lines && is_linear && kind == MemoryKind::Device {
                end.slice_pitch = end.row_pitch;
            }
            Ok((end, kind))
        };
        let has_array = [to, from].iter().any(|operand| matches!(operand.memory, OperandMemory::Array(_)));
        let fields = |operand| OperandFields::of(operand, &context.driver().memory);
        let given = has_array.then(|| Arc::new(GivenRecord(record_of(fields(to), fields(from), extent))));
        let (to, to_kind) = validate(to, Access::ReadWrite)?;
        let (from, from_kind) = validate(from, Access::Read)?;
        let is_contiguous = span(to, extent) == extent.bytes() && span(from, extent) == extent.bytes();
        let extent = if is_contiguous { Extent::linear(extent.bytes()) } else { extent };
        let command = Memcpy { to, from, extent, staging: None };
        Ok(Some(Self { command, to: to_kind, from: from_kind, context, given }))
    }
}
