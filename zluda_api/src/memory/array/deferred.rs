//! Arrays that are made without memory and mapped onto a tile pool later.
//!
//! Such an array has a reservation of its own, so its address is fixed from the start, for textures too.

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{Access, Address};

use super::{Array, MipmappedArray};
use crate::memory::location::Permissions;
use crate::memory::physical::{Mapping, Physical};
use crate::memory::virtual_memory::backend_of;
use crate::{Driver, Error, Live, LiveCheck, Result, Stream, require};

/// The addresses of one array, or of all levels of a mipmapped one. It must not be dropped under pending work.
pub struct DeferredMapping {
    driver: &'static Driver,
    pub(super) address: Address,
    bytes: u64,
    mapping: Mutex<Option<Mapping>>,
}

impl DeferredMapping {
    pub(super) fn new(driver: &'static Driver, bytes: u64) -> Result<Self> {
        let backend = backend_of(driver)?;
        let bytes = bytes.next_multiple_of(backend.granularity());
        Ok(Self { driver, address: backend.reserve(bytes, 1, 0)?, bytes, mapping: Mutex::new(None) })
    }

    pub fn requirements(&self) -> Result<CUDA_ARRAY_MEMORY_REQUIREMENTS> {
        let alignment = backend_of(self.driver)?.granularity() as usize;
        Ok(CUDA_ARRAY_MEMORY_REQUIREMENTS { size: self.bytes as usize, alignment, ..Default::default() })
    }

    pub(super) fn is_mapped(&self) -> bool {
        self.mapping.lock().is_some()
    }

    /// Puts a pool's memory from an offset, or nothing, in place of what is mapped.
    ///
    /// # Safety
    /// No pending work uses what is mapped, and the memory is large enough.
    unsafe fn replace(&self, memory: Option<(Live<Physical>, u64)>) -> Result {
        let backend = backend_of(self.driver)?;
        let mut mapping = self.mapping.lock();
        // SAFETY: the range is this array's reservation, no pending work uses it, and the new memory covers it.
        unsafe {
            if mapping.take().is_some() {
                backend.unmap(self.address, self.bytes)?;
            }
            if let Some((physical, offset)) = memory {
                let no_access = Permissions::none(self.driver.devices());
                let new = mapping.insert(Mapping::new(backend, self.address, self.bytes, physical, offset, no_access)?);
                new.permissions.set(new.location(), Access::ReadWrite);
                backend.set_access(self.address, self.bytes, new.permissions.all())?;
            }
        }
        Ok(())
    }
}

impl Drop for DeferredMapping {
    fn drop(&mut self) {
        self.driver.hooks.addresses_released(self.address..self.address + self.bytes);
        // SAFETY: the owner drops this only when no work uses it, and nothing is mapped once `replace` has succeeded.
        unsafe {
            if self.replace(None).is_ok()
                && let Ok(backend) = backend_of(self.driver)
            {
                backend.release(self.address, self.bytes);
            }
        }
    }
}

/// `cuMemMapArrayAsync`. The changes take effect at once, after a wait for the stream if any takes memory away.
pub fn map_arrays(stream: &Stream, changes: &[CUarrayMapInfo]) -> Result {
    require(!changes.is_empty(), "there is nothing to map")?;
    let check = |change: &CUarrayMapInfo| {
        // SAFETY: every member of both unions is a handle.
        let (resource, handle) = unsafe { (change.resource.array.0, change.memHandle.memHandle) };
        let array = match change.resourceType {
            CU_RESOURCE_TYPE_ARRAY => LiveCheck::<Array>::find(resource.into())?.deferred()?,
            CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => LiveCheck::<MipmappedArray>::find(resource.into())?.deferred()?,
            _ => return Err(Error::invalid_value("only an array can be mapped")),
        };
        let device = stream.context().device_id();
        require(change.deviceBitMask == 1 << device.0, "the mask must name the stream's device alone")?;
        require(change.flags == 0 && change.reserved == [0; 2], "unused fields must be zero")?;
        let memory = match (change.memOperationType, change.memHandleType) {
            (CU_MEM_OPERATION_TYPE_UNMAP, _) if handle == 0 => None,
            (CU_MEM_OPERATION_TYPE_MAP, CU_MEM_HANDLE_TYPE_GENERIC) => {
                let physical = LiveCheck::<Physical>::find(handle as usize)?;
                physical.check_tiles(stream.driver(), device, change.offset, array.bytes)?;
                Some((physical, change.offset))
            }
            _ => return Err(Error::invalid_value("the operation or its handle is of an unknown type")),
        };
        Ok((array, memory))
    };
    let changes = changes.iter().map(check).collect::<Result<Vec<_>>>()?;
    if changes.iter().any(|(array, _)| array.is_mapped()) {
        stream.synchronize()?;
    }
    // SAFETY: the sizes were checked, and the work that precedes the change in its stream is over.
    changes.into_iter().try_for_each(|(array, memory)| unsafe { array.replace(memory) })
}
