//! What the program can ask about a pointer.

use cuda_types::*;
use understudy_backend::{Access, Address, Placement};

use super::allocation::{Allocation, Kind, Residence};
use super::{Location, Memory, Table, location};
use crate::{Context, Error, Result, require};

/// An attribute's value, at the width that the program has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    U32(u32),
    U64(u64),
}

fn flag(holds: bool) -> Value {
    Value::U32(holds.into())
}

impl Memory {
    /// `cuMemGetAddressRange`: the start and size of the allocation that holds `address`.
    pub fn address_range(&self, address: Address) -> Result<(Address, u64)> {
        let range = self.table.read().find(address).map(|allocation| (allocation.address, allocation.bytes));
        range.map_err(|error| Error::new(CUDA_ERROR_NOT_FOUND, error.to_string()))
    }

    /// `cuPointerGetAttribute`, which refuses what does not apply. `viewer` is the current context.
    pub fn attribute(
        &self,
        viewer: Option<&Context>,
        attribute: CUpointer_attribute,
        address: Address,
    ) -> Result<Value> {
        absent(attribute, address)?;
        let value = self.table.read().attribute(viewer, attribute, address);
        value.ok_or_else(|| Error::invalid_value(format!("{address:#x} has no {attribute:?}")))
    }

    /// `cuPointerGetAttributes`, which gives a default instead, or for a range nothing at all.
    pub fn attributes(
        &self,
        viewer: Option<&Context>,
        attributes: &[CUpointer_attribute],
        address: Address,
    ) -> Result<Vec<Option<Value>>> {
        let table = self.table.read();
        let is_known = table.allocations.get(address).is_some();
        let value = |&attribute| {
            let default = absent(attribute, if is_known { 0 } else { address })?;
            let is_range = matches!(attribute, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR | CU_POINTER_ATTRIBUTE_RANGE_SIZE);
            Ok(table.attribute(viewer, attribute, address).or((!is_range).then_some(default)))
        };
        attributes.iter().map(value).collect()
    }

    /// `cuPointerSetAttribute`.
    pub fn set_attribute(&self, attribute: CUpointer_attribute, address: Address, value: u32) -> Result {
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, "the attribute cannot be set")?;
        let mut table = self.table.write();
        let allocation = table.find_mut(address)?;
        if let Kind::Mapped(_) = allocation.kind {
            return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "the attribute cannot be set on memory from cuMemMap"));
        }
        allocation.sync_memops = value != 0;
        Ok(())
    }
}

/// An attribute's value for a pointer that does not have it. This is also the list of attributes and their widths.
fn absent(attribute: CUpointer_attribute, host_pointer: Address) -> Result<Value> {
    Ok(match attribute {
        CU_POINTER_ATTRIBUTE_HOST_POINTER => Value::U64(host_pointer),
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => Value::U32(CU_DEVICE_INVALID as u32),
        CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL => Value::U32(u32::MAX),
        CU_POINTER_ATTRIBUTE_CONTEXT
        | CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        | CU_POINTER_ATTRIBUTE_BUFFER_ID
        | CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
        | CU_POINTER_ATTRIBUTE_RANGE_SIZE
        | CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES
        | CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        | CU_POINTER_ATTRIBUTE_MAPPING_SIZE
        | CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR
        | CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID => Value::U64(0),
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        | CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
        | CU_POINTER_ATTRIBUTE_IS_MANAGED
        | CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
        | CU_POINTER_ATTRIBUTE_MAPPED
        | CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE
        | CU_POINTER_ATTRIBUTE_ACCESS_FLAGS
        | CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE => Value::U32(0),
        CU_POINTER_ATTRIBUTE_P2P_TOKENS => return Err(Error::unsupported("GPUDirect RDMA")),
        _ => return Err(Error::invalid_value("unknown attribute of a pointer")),
    })
}

impl Table {
    fn attribute(&self, viewer: Option<&Context>, attribute: CUpointer_attribute, address: Address) -> Option<Value> {
        // Memory of a 32-bit context is not part of the unified address space.
        let is_low = |found: &&Allocation| matches!(&found.kind, Kind::Device(block) if matches!(block.placement(), Placement::Low(_)));
        let found = self.find(address).ok().filter(|found| !is_low(found))?;
        // A mapping's range is that of its reservation.
        let (start, bytes) = self.reservation(address).unwrap_or((found.address, found.bytes));
        match attribute {
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => Some(Value::U64(start)),
            CU_POINTER_ATTRIBUTE_RANGE_SIZE => Some(Value::U64(bytes)),
            CU_POINTER_ATTRIBUTE_MAPPED => Some(flag(true)),
            _ => found.attribute(viewer, attribute, address),
        }
    }
}

impl Allocation {
    fn attribute(&self, viewer: Option<&Context>, attribute: CUpointer_attribute, address: Address) -> Option<Value> {
        let (residence, pool) = (self.kind.residence(), self.kind.pool());
        Some(match attribute {
            CU_POINTER_ATTRIBUTE_CONTEXT => Value::U64(self.owner.context.map_or(0, |(_, handle)| handle.0 as u64)),
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => Value::U32(CUmemorytype::from(residence).0),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER if self.access_for(viewer) != Access::None => {
                Value::U64(self.on_device(address))
            }
            CU_POINTER_ATTRIBUTE_HOST_POINTER if residence != Residence::Device => Value::U64(self.on_host(address)),
            CU_POINTER_ATTRIBUTE_SYNC_MEMOPS => flag(self.sync_memops || residence == Residence::Managed),
            CU_POINTER_ATTRIBUTE_BUFFER_ID | CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID => Value::U64(self.id),
            CU_POINTER_ATTRIBUTE_IS_MANAGED => flag(residence == Residence::Managed),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => Value::U32(self.owner.device.0),
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE => flag(matches!(self.kind, Kind::Device(_))),
            CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES => Value::U64(match &self.kind {
                Kind::Mapped(mapping) => mapping.handle_types().0.into(),
                _ => pool.map_or(0, |pool| pool.handle_types().0.into()),
            }),
            CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => Value::U32(location::flags(self.access_for(viewer)).0),
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => Value::U64(pool.map_or(0, |pool| pool.handle().0 as u64)),
            CU_POINTER_ATTRIBUTE_MAPPING_SIZE => Value::U64(self.bytes),
            CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => Value::U64(self.address),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER | CU_POINTER_ATTRIBUTE_HOST_POINTER => return None,
            _ => absent(attribute, 0).ok()?,
        })
    }

    /// What CUDA lets kernels of `viewer` do with the memory.
    fn access_for(&self, viewer: Option<&Context>) -> Access {
        let location = Location::Device(viewer.map_or(self.owner.device, Context::device_id));
        let is_peer = || viewer.zip(self.owner.context).is_some_and(|(viewer, (id, _))| viewer.has_peer_access(id));
        match &self.kind {
            Kind::Mapped(mapping) => mapping.permissions.get(location),
            Kind::Pooled { pool, .. } => pool.access(location),
            Kind::Registered(registration) if registration.flags & CU_MEMHOSTREGISTER_READ_ONLY != 0 => Access::Read,
            Kind::Device(_) | Kind::Global(None) if location != Location::Device(self.owner.device) && !is_peer() => {
                Access::None
            }
            _ => Access::ReadWrite,
        }
    }
}
