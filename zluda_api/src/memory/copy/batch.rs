//! Batches of copies. A batch is checked whole before any of it is submitted.

use cuda_types::*;
use understudy_backend::{Address, Extent};

use super::shape::find_array;
use super::{Claim, End, Place, Plan};
use crate::memory::Memory;
use crate::memory::allocation::Residence;
use crate::memory::array::Array;
use crate::{Error, Live, Result, require};

/// Spreads `values` over `count` operations: each applies from its start to the next one's.
pub fn runs<'a, T>(values: &'a [T], starts: &[usize], count: usize) -> Result<Vec<&'a T>> {
    let ascends = starts.first() == Some(&0) && starts.is_sorted_by(|one, next| one < next);
    require(ascends && starts.last() < Some(&count), "a batch's indices must ascend from zero and stay inside it")?;
    Ok((0..count).map(|operation| &values[starts.partition_point(|&start| start <= operation) - 1]).collect())
}

impl Plan {
    /// The usual rules satisfy every order but "during the call". For that, a source that the host can read is treated
    /// like pageable memory, and a copy from the device like one to pageable memory, which the call waits for.
    fn with_order(mut self, order: CUmemcpySrcAccessOrder, flags: u32) -> Result<Self> {
        require(flags & !CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0 == 0, "unknown flags for a copy")?;
        match order {
            CU_MEMCPY_SRC_ACCESS_ORDER_STREAM | CU_MEMCPY_SRC_ACCESS_ORDER_ANY => {}
            CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL if self.from == Residence::Device => {
                self.to = Residence::Pageable
            }
            CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL => self.from = Residence::Pageable,
            _ => return Err(Error::invalid_value("a copy needs an order of access for its source")),
        }
        Ok(self)
    }
}

impl Memory {
    /// One copy of `cuMemcpyBatchAsync`.
    pub fn plan_batched(
        &self,
        to: Address,
        from: Address,
        bytes: u64,
        attributes: &CUmemcpyAttributes,
    ) -> Result<Plan> {
        let plan = self.plan_linear((to, Claim::Any), (from, Claim::Any), bytes)?;
        plan.ok_or_else(empty)?.with_order(attributes.srcAccessOrder, attributes.flags)
    }

    /// One copy of `cuMemcpy3DBatchAsync`. It counts in the elements of its array, or in bytes if it has none.
    pub fn plan_batched_3d(&self, copy: &CUDA_MEMCPY3D_BATCH_OP) -> Result<Plan> {
        let (to_array, from_array) = (array_of(&copy.dst)?, array_of(&copy.src)?);
        let mut sizes = to_array.iter().chain(&from_array).map(|array| array.element().bytes);
        let element = sizes.next().unwrap_or(1);
        require(sizes.all(|other| other == element), "the arrays' elements differ in size")?;
        let CUextent3D { width, height, depth } = copy.extent;
        let extent = Extent { width: element.saturating_mul(width as u64), height: height as u64, depth: depth as u64 };

        let end = |operand: &CUmemcpy3DOperand, array: Option<Live<Array>>| {
            // SAFETY: both members are plain numbers; only the one that the operand's type names is used.
            let (pointer, CUoffset3D { x, y, z }) = unsafe { (operand.op.ptr, operand.op.array.offset) };
            let (pitch, rows) = (element.saturating_mul(pointer.rowLength as u64), pointer.layerHeight as u64);
            match array {
                Some(array) => End {
                    place: Place::Array(array.handle()),
                    origin: [element.saturating_mul(x as u64), y as u64, z as u64],
                },
                None => End {
                    place: Place::Linear { address: pointer.ptr, claim: Claim::Any, pitch, rows },
                    origin: [0; 3],
                },
            }
        };
        let plan = self.plan_box(&end(&copy.dst, to_array), &end(&copy.src, from_array), extent)?;
        plan.ok_or_else(empty)?.with_order(copy.srcAccessOrder, copy.flags)
    }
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
