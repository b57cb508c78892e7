//! Reserving addresses and mapping memory into them, which the system's own virtual memory does directly.
//!
//! Memory that can be mapped twice must lie in a file. What can be exported has a file to itself; where files are
//! sparse the rest shares one, because an allocator that grows by small steps makes more ranges than a process has
//! descriptors.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use understudy_backend::{Access, Address, DeviceId, Error, Physical, Result, SharedHandle, Sharing, VirtualMemory};

use super::error::system_error;
use crate::sys::pages::{self, Protection};
use crate::sys::shared_file::SharedFile;

/// NVIDIA's, which programs tend to assume.
const GRANULARITY: u64 = 2 << 20;
/// So large that offsets never need reusing.
const COMMON_FILE_BYTES: u64 = 1 << 62;

#[derive(Default)]
pub struct CpuVirtualMemory {
    /// The file of all private memory, and the offset at which the next range starts.
    common: Mutex<Option<(Arc<SharedFile>, u64)>>,
}

/// A range of a file.
struct PhysicalRange {
    file: Arc<SharedFile>,
    offset: u64,
    bytes: u64,
    sharing: Sharing,
}

impl PhysicalRange {
    fn whole(file: SharedFile, bytes: u64, sharing: Sharing) -> Arc<dyn Physical> {
        Arc::new(Self { file: Arc::new(file), offset: 0, bytes, sharing })
    }
}

impl Physical for PhysicalRange {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn export(&self) -> Result<SharedHandle> {
        self.file.to_handle().map_err(system_error)
    }
}

impl Drop for PhysicalRange {
    fn drop(&mut self) {
        if self.sharing == Sharing::Private {
            self.file.discard(self.offset..self.offset + self.bytes);
        }
    }
}

impl VirtualMemory for CpuVirtualMemory {
    fn granularity(&self) -> u64 {
        GRANULARITY
    }

    fn reserve(&self, bytes: u64, alignment: u64, hint: Address) -> Result<Address> {
        let alignment = alignment.max(GRANULARITY);
        if hint != 0
            && hint.is_multiple_of(alignment)
            && let Some(address) = pages::map_at(hint, bytes, Protection::None)
        {
            return Ok(address);
        }
        pages::map(bytes, alignment, Protection::None).map_err(system_error)
    }

    unsafe fn release(&self, address: Address, bytes: u64) {
        // SAFETY: the range is a reservation of ours in which nothing is mapped.
        unsafe { pages::unmap(address..address + bytes) }
    }

    fn create(&self, _device: Option<DeviceId>, bytes: u64, sharing: Sharing) -> Result<Arc<dyn Physical>> {
        if sharing == Sharing::Exportable && !SharedFile::IS_EXPORTABLE {
            return Err(Error::Unsupported("memory shared between processes"));
        }
        if sharing == Sharing::Exportable || !SharedFile::IS_SPARSE {
            return Ok(PhysicalRange::whole(SharedFile::new(bytes).map_err(system_error)?, bytes, sharing));
        }
        let mut common = self.common.lock();
        let (file, next) = match &mut *common {
            Some(common) => common,
            none => none.insert((Arc::new(SharedFile::new(COMMON_FILE_BYTES).map_err(system_error)?), 0)),
        };
        let offset = *next;
        *next = offset.checked_add(bytes).filter(|&end| end <= COMMON_FILE_BYTES).ok_or(Error::OutOfMemory)?;
        Ok(Arc::new(PhysicalRange { file: Arc::clone(file), offset, bytes, sharing }))
    }

    fn import(&self, handle: SharedHandle) -> Result<Arc<dyn Physical>> {
        let opened = SharedFile::from_handle(handle).and_then(|file| Ok((file.bytes()?, file)));
        let (bytes, file) = opened.map_err(|error| Error::BadSharedHandle(error.to_string()))?;
        if bytes == 0 || !bytes.is_multiple_of(GRANULARITY) {
            return Err(Error::BadSharedHandle("its size is not that of exported memory".into()));
        }
        Ok(PhysicalRange::whole(file, bytes, Sharing::Exportable))
    }

    unsafe fn map(&self, address: Address, bytes: u64, memory: &dyn Physical, offset: u64) -> Result<()> {
        let physical: &PhysicalRange =
            (memory as &dyn Any).downcast_ref().expect("memory comes back to its own back end");
        // SAFETY: the range is reserved, and nothing is mapped there.
        unsafe { physical.file.map_over(address..address + bytes, physical.offset + offset, Protection::None) }
            .map_err(system_error)
    }

    unsafe fn unmap(&self, address: Address, bytes: u64) -> Result<()> {
        // SAFETY: the range is one mapping that no command uses. It stays reserved.
        unsafe { pages::replace(address..address + bytes, Protection::None) }.map_err(system_error)
    }

    /// All devices are one processor, so each may do what any may.
    unsafe fn set_access(&self, address: Address, bytes: u64, access: &[Access]) -> Result<()> {
        let protection = match access.iter().max() {
            Some(Access::ReadWrite) => Protection::ReadWrite,
            Some(Access::Read) => Protection::Read,
            Some(Access::None) | None => Protection::None,
        };
        // SAFETY: the range is mapped device memory, which holds nothing of Rust's.
        unsafe { pages::protect(address..address + bytes, protection) }.map_err(system_error)
    }
}
