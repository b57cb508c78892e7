//! Allocations that are shared with other processes.

use cuda_types::*;
use understudy_backend::{Address, IpcHandle};

use super::allocation::{Allocation, Kind, Owner};
use super::block::{Block, Store};
use super::pool::Pool;
use super::{Memory, needs, starting_at};
use crate::{Context, Driver, Error, Live, Result, check, require};

/// Another process's allocation, mapped here.
pub struct Import {
    store: &'static Store,
    address: Address,
    bytes: u64,
    pub handle: IpcHandle,
    opens: u64,
    /// What came through a pool is freed like the pool's own memory, and not closed.
    pub pool: Option<Live<Pool>>,
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: this is the one owner of the import, and is dropped only when no work uses it.
        unsafe { self.store.backend.memory().close_import(self.address, self.bytes) }
    }
}

impl Memory {
    /// `cuIpcGetMemHandle`. The handle names the whole allocation that holds `address`.
    pub fn export(&self, context: &Context, address: Address) -> Result<IpcHandle> {
        needs(context.capabilities().features.ipc, "memory shared between processes")?;
        self.export_block(context.driver(), address, |allocation| match &allocation.kind {
            Kind::Device(block) => Some(block),
            _ => None,
        })
    }

    /// `cuMemPoolExportPointer`.
    pub fn export_pooled(&self, driver: &Driver, address: Address) -> Result<IpcHandle> {
        self.export_block(driver, address, |allocation| match &allocation.kind {
            Kind::Pooled { block, pool, .. } if pool.is_exportable() => Some(block),
            _ => None,
        })
    }

    fn export_block(
        &self,
        driver: &Driver,
        address: Address,
        block: fn(&Allocation) -> Option<&Block>,
    ) -> Result<IpcHandle> {
        let refused = || Error::invalid_value("this kind of memory cannot be exported by this call");
        block(self.table.read().find(address)?).ok_or_else(refused)?;
        driver.synchronize()?;
        // The write lock also keeps other threads from starting copies while the back end moves the pages.
        let mut table = self.table.write();
        let block = block(table.find(address)?).ok_or_else(refused)?;
        // SAFETY: the table keeps the block alive, and pending work has just been waited for.
        let handle = unsafe { self.store.backend.memory().export(block.address(), block.bytes()) }?;
        check::checking()
            .and_then(|sanitizer| sanitizer.regions.find(address))
            .into_iter()
            .for_each(|region| region.expose());
        table.exports.insert(handle);
        Ok(handle)
    }

    /// `cuIpcOpenMemHandle`.
    pub fn open(&'static self, context: &Context, handle: IpcHandle, flags: u32) -> Result<Address> {
        needs(context.capabilities().features.ipc, "memory shared between processes")?;
        require(flags & !CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0 == 0, "unknown flags for opening a handle")?;
        if self.table.read().exports.contains(&handle) {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "a handle cannot be opened where it was made"));
        }
        self.import(Owner::of(context), handle, None)
    }

    /// `cuMemPoolImportPointer`.
    pub fn open_pooled(&'static self, pool: Live<Pool>, handle: IpcHandle) -> Result<Address> {
        require(pool.is_imported(), "the pool is not an imported one")?;
        self.import(Owner::device(pool.device()), handle, Some(pool))
    }

    fn import(&'static self, owner: Owner, handle: IpcHandle, pool: Option<Live<Pool>>) -> Result<Address> {
        let mut table = self.table.write();
        if let Some(&address) = table.imports.get(&handle)
            && let Kind::Imported(import) = &mut table.find_mut(address)?.kind
        {
            import.opens += 1;
            return Ok(address);
        }
        let (address, bytes) = self.store.backend.memory().import(owner.device, &handle)?;
        table.imports.insert(handle, address);
        let import = Import { store: &self.store, address, bytes, handle, opens: 1, pool };
        Ok(table.insert(address, bytes, owner, Kind::Imported(Box::new(import))))
    }

    /// `cuIpcCloseMemHandle`.
    pub fn close(&self, driver: &Driver, address: Address) -> Result {
        let may_go = starting_at(address, |kind| matches!(kind, Kind::Imported(import) if import.pool.is_none()));
        let mut table = self.table.write();
        let allocation = table.find_mut(address)?;
        may_go(Some(allocation))?;
        if let Kind::Imported(import) = &mut allocation.kind
            && import.opens > 1
        {
            import.opens -= 1;
            return Ok(());
        }
        drop(table);
        self.remove_when_unused(driver, address, may_go).map(drop)
    }
}
