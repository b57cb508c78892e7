//! What the program can ask about a pointer.

use cuda_types::*;
use understudy_backend::{Access, Address, Placement};

use super::allocation::{Allocation, AllocationKind, MemoryKind};
use super::{AddressMap, Location, Memory, location};
use crate::{Context, Error, Result, require};

/// An attribute's value, at the width that the program has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeValue {
    U32(u32),
    U64(u64),
}

fn flag(holds: bool) -> AttributeValue {
    AttributeValue::U32(holds.into())
}

impl Memory {
    /// `cuMemGetAddressRange`: the start and size of the allocation that holds `address`.
    pub fn address_range(&self, address: Address) -> Result<(Address, u64)> {
        let range = self.address_map.read().find(address).map(|allocation| (allocation.address, allocation.bytes));
        range.map_err(|error| Error::new(CUDA_ERROR_NOT_FOUND, error.to_string()))
    }

    /// `cuPointerGetAttribute`, which refuses what does not apply.
    pub fn attribute(
        &self,
        current: Option<&Context>,
        attribute: CUpointer_attribute,
        address: Address,
    ) -> Result<AttributeValue> {
        // Refuses an unknown attribute.
        default_value(attribute, address)?;
        let value = self.address_map.read().attribute(current, attribute, address);
        value.ok_or_else(|| Error::invalid_value(format!("{address:#x} has no {attribute:?}")))
    }

    /// `cuPointerGetAttributes`, which gives a default instead, or for a range nothing at all.
    pub fn attributes(
        &self,
        current: Option<&Context>,
        attributes: &[CUpointer_attribute],
        address: Address,
    ) -> Result<Vec<Option<AttributeValue>>> {
        let map = self.address_map.read();
        let is_known = map.allocations.get(address).is_some();
        let value = |&attribute| {
            let default = default_value(attribute, if is_known { 0 } else { address })?;
            let is_range = matches!(attribute, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR | CU_POINTER_ATTRIBUTE_RANGE_SIZE);
            Ok(map.attribute(current, attribute, address).or((!is_range).then_some(default)))
        };
        attributes.iter().map(value).collect()
    }

    /// `cuPointerSetAttribute`.
    pub fn set_attribute(&self, attribute: CUpointer_attribute, address: Address, value: u32) -> Result {
        require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, "the attribute cannot be set")?;
        let mut map = self.address_map.write();
        let allocation = map.find_mut(address)?;
        if let AllocationKind::Mapped(_) = allocation.kind {
            return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "the attribute cannot be set on memory from cuMemMap"));
        }
        allocation.sync_memops = value != 0;
        Ok(())
    }
}

/// An attribute's value for a pointer that does not have it. This is also the list of attributes and their widths.
fn default_value(attribute: CUpointer_attribute, host_pointer: Address) -> Result<AttributeValue> {
    Ok(match attribute {
        CU_POINTER_ATTRIBUTE_HOST_POINTER => AttributeValue::U64(host_pointer),
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => AttributeValue::U32(CU_DEVICE_INVALID as u32),
        CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL => AttributeValue::U32(u32::MAX),
        CU_POINTER_ATTRIBUTE_CONTEXT
        | CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        | CU_POINTER_ATTRIBUTE_BUFFER_ID
        | CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
        | CU_POINTER_ATTRIBUTE_RANGE_SIZE
        | CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES
        | CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
        | CU_POINTER_ATTRIBUTE_MAPPING_SIZE
        | CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR
        | CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID => AttributeValue::U64(0),
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        | CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
        | CU_POINTER_ATTRIBUTE_IS_MANAGED
        | CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
        | CU_POINTER_ATTRIBUTE_MAPPED
        | CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE
        | CU_POINTER_ATTRIBUTE_ACCESS_FLAGS
        | CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE => AttributeValue::U32(0),
        CU_POINTER_ATTRIBUTE_P2P_TOKENS => return Err(Error::unsupported("GPUDirect RDMA")),
        _ => return Err(Error::invalid_value("unknown attribute of a pointer")),
    })
}

impl AddressMap {
    fn attribute(
        &self,
        current: Option<&Context>,
        attribute: CUpointer_attribute,
        address: Address,
    ) -> Option<AttributeValue> {
        let found = self.find(address).ok()?;
        // Memory of a 32-bit context is not part of the unified address space.
        if let AllocationKind::Device(buffer) = &found.kind
            && let Placement::Low(_) = buffer.placement()
        {
            return None;
        }
        // A mapping's range is that of its reservation.
        let (start, bytes) = self.reservation(address).unwrap_or((found.address, found.bytes));
        match attribute {
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => Some(AttributeValue::U64(start)),
            CU_POINTER_ATTRIBUTE_RANGE_SIZE => Some(AttributeValue::U64(bytes)),
            CU_POINTER_ATTRIBUTE_MAPPED => Some(flag(true)),
            _ => found.attribute(current, attribute, address),
        }
    }
}

impl Allocation {
    fn attribute(
        &self,
        current: Option<&Context>,
        attribute: CUpointer_attribute,
        address: Address,
    ) -> Option<AttributeValue> {
        let memory_kind = self.kind.memory_kind();
        let pool = self.kind.pool();
        Some(match attribute {
            CU_POINTER_ATTRIBUTE_CONTEXT => {
                AttributeValue::U64(self.owner.context.map_or(0, |(_, handle)| handle.0 as u64))
            }
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE => AttributeValue::U32(CUmemorytype::from(memory_kind).0),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER if self.access_for(current) != Access::None => {
                AttributeValue::U64(self.on_device(address))
            }
            CU_POINTER_ATTRIBUTE_HOST_POINTER if memory_kind != MemoryKind::Device => {
                AttributeValue::U64(self.on_host(address))
            }
            CU_POINTER_ATTRIBUTE_SYNC_MEMOPS => flag(self.sync_memops || memory_kind == MemoryKind::Managed),
            CU_POINTER_ATTRIBUTE_BUFFER_ID | CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID => AttributeValue::U64(self.id),
            CU_POINTER_ATTRIBUTE_IS_MANAGED => flag(memory_kind == MemoryKind::Managed),
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => AttributeValue::U32(self.owner.device.0),
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE => flag(matches!(self.kind, AllocationKind::Device(_))),
            CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES => AttributeValue::U64(match &self.kind {
                AllocationKind::Mapped(mapping) => mapping.handle_types().0.into(),
                _ => pool.map_or(0, |pool| pool.handle_types().0.into()),
            }),
            CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => AttributeValue::U32(location::flags(self.access_for(current)).0),
            CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => AttributeValue::U64(pool.map_or(0, |pool| pool.handle().0 as u64)),
            CU_POINTER_ATTRIBUTE_MAPPING_SIZE => AttributeValue::U64(self.bytes),
            CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR => AttributeValue::U64(self.address),
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER | CU_POINTER_ATTRIBUTE_HOST_POINTER => return None,
            _ => default_value(attribute, 0).ok()?,
        })
    }

    /// What CUDA lets kernels of the current context do with the memory.
    fn access_for(&self, current: Option<&Context>) -> Access {
        let location = Location::Device(current.map_or(self.owner.device, Context::device_id));
        let is_peer = || current.zip(self.owner.context).is_some_and(|(current, (id, _))| current.has_peer_access(id));
        match &self.kind {
            AllocationKind::Mapped(mapping) => mapping.permissions.get(location),
            AllocationKind::Pooled { pool, .. } => pool.access(location),
            AllocationKind::Registered(registration) if registration.flags & CU_MEMHOSTREGISTER_READ_ONLY != 0 => {
                Access::Read
            }
            AllocationKind::Device(_) | AllocationKind::DriverOwned(None)
                if location != Location::Device(self.owner.device) && !is_peer() =>
            {
                Access::None
            }
            _ => Access::ReadWrite,
        }
    }
}
