//! The memcpys of `cuMemcpyBatchAsync` and `cuMemcpy3DBatchAsync`, which say when their source may be read.

use cuda_types::*;
use understudy_backend::{Address, Extent};

use super::pitched::{Operand, OperandMemory, find_array};
use super::{MemcpyOperation, Pointer};
use crate::memory::MemoryKind;
use crate::memory::array::Array;
use crate::{Context, Error, Live, Result, require};

/// Spreads `values` over `count` operations: each applies from its start to the next one's.
///
/// Values `[a, b]` with starts `[0, 2]` give `[a, a, b]` for three operations.
pub fn expand_runs<'a, T>(values: &'a [T], starts: &[usize], count: usize) -> Result<Vec<&'a T>> {
    let ascends = starts.first() == Some(&0) && starts.is_sorted_by(|one, next| one < next);
    require(ascends && starts.last() < Some(&count), "a batch's indices must ascend from zero and stay inside it")?;
    Ok((0..count).map(|operation| &values[starts.partition_point(|&start| start <= operation) - 1]).collect())
}

impl MemcpyOperation {
    /// The usual rules satisfy every order but "during the call". For that, a source that the host can read is treated
    /// like pageable memory, and a copy from the device like one to pageable memory, which the call waits for.
    fn with_source_order(mut self, order: CUmemcpySrcAccessOrder, flags: u32) -> Result<Self> {
        require(flags & !CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0 == 0, "unknown flags for a copy")?;
        match order {
            CU_MEMCPY_SRC_ACCESS_ORDER_STREAM | CU_MEMCPY_SRC_ACCESS_ORDER_ANY => {}
            CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL if self.from == MemoryKind::Device => {
                self.to = MemoryKind::Pageable
            }
            CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL => self.from = MemoryKind::Pageable,
            _ => return Err(Error::invalid_value("a copy needs an order of access for its source")),
        }
        Ok(self)
    }

    /// One copy of `cuMemcpyBatchAsync`.
    ///
    /// # Safety
    /// Any [pageable memory](super#pageable-memory) that it names is valid for it.
    pub unsafe fn batched(
        context: &'static Context,
        to: Address,
        from: Address,
        bytes: u64,
        attributes: &CUmemcpyAttributes,
    ) -> Result<Self> {
        // SAFETY: either range is valid if it is pageable.
        let memcpy = unsafe { Self::linear(context, Pointer::any(to), Pointer::any(from), bytes) }?;
        memcpy.ok_or_else(empty)?.with_source_order(attributes.srcAccessOrder, attributes.flags)
    }

    /// One copy of `cuMemcpy3DBatchAsync`. It counts in the elements of its array, or in bytes if it has none.
    ///
    /// # Safety
    /// Any [pageable memory](super#pageable-memory) that it names is valid for it.
    pub unsafe fn batched_3d(context: &'static Context, record: &CUDA_MEMCPY3D_BATCH_OP) -> Result<Self> {
        let to_array = array_of(&record.dst)?;
        let from_array = array_of(&record.src)?;
        let element_bytes = match (&to_array, &from_array) {
            (Some(to), Some(from)) if to.element().bytes != from.element().bytes => {
                return Err(Error::invalid_value("the arrays' elements differ in size"));
            }
            (Some(array), _) | (_, Some(array)) => array.element().bytes,
            (None, None) => 1,
        };
        let CUextent3D { width, height, depth } = record.extent;
        let extent =
            Extent { width: element_bytes.saturating_mul(width as u64), height: height as u64, depth: depth as u64 };
        let to = parse_operand(&record.dst, to_array, element_bytes);
        let from = parse_operand(&record.src, from_array, element_bytes);
        // SAFETY: the operands name the record's memory and no other, and its pageable part is valid.
        let memcpy = unsafe { Self::pitched(context, &to, &from, extent) }?;
        memcpy.ok_or_else(empty)?.with_source_order(record.srcAccessOrder, record.flags)
    }
}

/// `array` is what [`array_of`] gave for `operand`.
fn parse_operand(operand: &CUmemcpy3DOperand, array: Option<Live<Array>>, element_bytes: u64) -> Operand {
    if let Some(array) = array {
        // SAFETY: the operand's type is that of an array, so this is the member that the program has set.
        let CUoffset3D { x, y, z } = unsafe { operand.op.array.offset };
        let origin = [element_bytes.saturating_mul(x as u64), y as u64, z as u64];
        return Operand { memory: OperandMemory::Array(array.handle()), origin };
    }
    // SAFETY: the operand's type is that of a pointer, so this is the member that the program has set.
    let linear = unsafe { operand.op.ptr };
    let memory = OperandMemory::Linear {
        pointer: Pointer::any(linear.ptr),
        pitch: element_bytes.saturating_mul(linear.rowLength as u64),
        rows: linear.layerHeight as u64,
    };
    Operand { memory, origin: [0; 3] }
}

fn array_of(operand: &CUmemcpy3DOperand) -> Result<Option<Live<Array>>> {
    match operand.type_ {
        CU_MEMCPY_OPERAND_TYPE_POINTER => Ok(None),
        // SAFETY: the type says that this is the member that the program has set.
        CU_MEMCPY_OPERAND_TYPE_ARRAY => find_array(unsafe { operand.op.array.array }).map(Some),
        _ => Err(Error::invalid_value("unknown type of operand")),
    }
}

fn empty() -> Error {
    Error::invalid_value("a copy in a batch cannot be empty")
}
