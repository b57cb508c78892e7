//! Allocations that are shared with other processes.

use cuda_types::*;
use understudy_backend::{Address, IpcHandle};

use super::Memory;
use super::address_map::starting_at;
use super::allocation::{Allocation, AllocationKind, AllocationOwner, Import};
use super::buffer::Buffer;
use super::pool::Pool;
use crate::error::require_feature;
use crate::{Context, Driver, Error, Live, Result, require};

impl Memory {
    /// `cuIpcGetMemHandle`. The handle names the whole allocation that holds `address`.
    pub fn export(&self, context: &Context, address: Address) -> Result<IpcHandle> {
        require_feature(context.capabilities().features.ipc, "memory shared between processes")?;
        self.export_buffer(address, |allocation| match &allocation.kind {
            AllocationKind::Device(buffer) => Some(buffer),
            _ => None,
        })
    }

    /// `cuMemPoolExportPointer`.
    pub fn export_pooled(&self, address: Address) -> Result<IpcHandle> {
        self.export_buffer(address, |allocation| match &allocation.kind {
            AllocationKind::Pooled { buffer, pool, .. } if pool.is_exportable() => Some(buffer),
            _ => None,
        })
    }

    /// `exportable` picks the memory out of an allocation of the right kind.
    fn export_buffer(&self, address: Address, exportable: fn(&Allocation) -> Option<&Buffer>) -> Result<IpcHandle> {
        let refused = || Error::invalid_value("this kind of memory cannot be exported by this call");
        let mut map = self.address_map.write();
        let buffer = exportable(map.find(address)?).ok_or_else(refused)?;
        // SAFETY: the map keeps the buffer alive.
        let handle = unsafe { self.allocator.backend.memory().export(buffer.address(), buffer.bytes()) }?;
        self.hooks().exported(address);
        map.exports.insert(handle);
        Ok(handle)
    }

    /// `cuIpcOpenMemHandle`.
    pub fn open(&'static self, context: &Context, handle: IpcHandle, flags: u32) -> Result<Address> {
        require_feature(context.capabilities().features.ipc, "memory shared between processes")?;
        require(flags & !CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0 == 0, "unknown flags for opening a handle")?;
        if self.address_map.read().exports.contains(&handle) {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "a handle cannot be opened where it was made"));
        }
        self.import(context.allocation_owner(), handle, None)
    }

    /// `cuMemPoolImportPointer`.
    pub fn open_pooled(&'static self, pool: Live<Pool>, handle: IpcHandle) -> Result<Address> {
        require(pool.is_imported(), "the pool is not an imported one")?;
        self.import(AllocationOwner::device(pool.device()), handle, Some(pool))
    }

    fn import(&'static self, owner: AllocationOwner, handle: IpcHandle, pool: Option<Live<Pool>>) -> Result<Address> {
        let mut map = self.address_map.write();
        if let Some(&address) = map.imports.get(&handle)
            && let AllocationKind::Imported(import) = &mut map.find_mut(address)?.kind
        {
            import.opens += 1;
            return Ok(address);
        }
        let (address, bytes) = self.allocator.backend.memory().import(owner.device, &handle)?;
        map.imports.insert(handle, address);
        let import = Import { allocator: &self.allocator, address, bytes, handle, opens: 1, pool };
        Ok(map.insert(address, bytes, owner, AllocationKind::Imported(Box::new(import))))
    }

    /// `cuIpcCloseMemHandle`.
    pub fn close(&self, driver: &Driver, address: Address) -> Result {
        let may_remove =
            starting_at(address, |kind| matches!(kind, AllocationKind::Imported(import) if import.pool.is_none()));
        let mut map = self.address_map.write();
        let allocation = map.find_mut(address)?;
        may_remove(Some(allocation))?;
        if let AllocationKind::Imported(import) = &mut allocation.kind
            && import.opens > 1
        {
            import.opens -= 1;
            return Ok(());
        }
        drop(map);
        self.remove_when_unused(driver, address, may_remove).map(drop)
    }
}
