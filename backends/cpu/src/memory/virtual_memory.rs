//! Reserving addresses and mapping memory into them, which the system's own virtual memory does directly.
//!
//! Memory that can be mapped twice must lie in a file. Where files are sparse it all shares one, because an allocator
//! that grows by small steps makes more ranges than a process has descriptors. A range moves to a file of its own when
//! it is first exported.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use understudy_backend::{Access, Address, DeviceId, Error, Physical, Result, SharedHandle, Sharing, VirtualMemory};

use super::chunks::CHUNK_BYTES;
use super::error::system_error;
use super::layout::Zone;
use super::space::AddressSpace;
use crate::exec::traps::while_writes_wait;
use crate::sys::pages::{self, Protection};
use crate::sys::shared_file::SharedFile;

/// NVIDIA's, which programs tend to assume.
const GRANULARITY: u64 = CHUNK_BYTES;
/// So large that offsets never need reusing.
const COMMON_FILE_BYTES: u64 = 1 << 62;

pub struct CpuVirtualMemory {
    space: &'static AddressSpace,
    /// The common file, and the offset at which the next range starts.
    common: Mutex<Option<(Arc<SharedFile>, u64)>>,
    /// What is mapped at each of the program's addresses.
    mapped: Mutex<BTreeMap<Address, Arc<Mutex<Storage>>>>,
}

struct PhysicalRange {
    bytes: u64,
    is_on_host: bool,
    storage: Arc<Mutex<Storage>>,
}

/// A range of a file, and all the places where the system has mapped it.
struct Storage {
    file: Arc<SharedFile>,
    part: Range<u64>,
    is_in_common_file: bool,
    /// By the host's addresses.
    views: BTreeMap<Address, FileView>,
}

#[derive(Clone, Copy)]
struct FileView {
    /// From the start of the storage.
    offset: u64,
    bytes: u64,
    protection: Protection,
}

impl Storage {
    /// # Safety
    /// The addresses are ours, and what they hold is not needed or is what the file holds.
    unsafe fn map_view(&self, address: Address, view: FileView) -> io::Result<()> {
        let range = address..address + view.bytes;
        // SAFETY: the addresses are ours, and nothing there is lost.
        unsafe { self.file.map_over(range.clone(), self.part.start + view.offset, view.protection) }?;
        pages::withhold_from_children(range);
        Ok(())
    }

    fn move_to_own_file(&mut self) -> io::Result<()> {
        let bytes = self.part.end - self.part.start;
        let file = Arc::new(SharedFile::new(bytes)?);
        let moved = Storage { file, part: 0..bytes, is_in_common_file: false, views: self.views.clone() };
        // SAFETY: the views are ours. None can be written during the copy, so the new file has what they hold.
        let move_views = || unsafe {
            for (&address, view) in self.views.iter().filter(|(_, view)| view.protection == Protection::ReadWrite) {
                pages::protect(address..address + view.bytes, Protection::Read)?;
            }
            self.file.copy_part_to(self.part.clone(), &moved.file)?;
            self.views.iter().try_for_each(|(&address, &view)| moved.map_view(address, view))
        };
        let restore_views = || {
            for (&address, &view) in &self.views {
                // SAFETY: the view is ours, and goes back to the file that it had.
                let _ = unsafe { self.map_view(address, view) };
            }
        };
        while_writes_wait(|| move_views().inspect_err(|_| restore_views()))?;
        *self = moved;
        Ok(())
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if self.is_in_common_file {
            self.file.discard(self.part.clone());
        }
    }
}

impl PhysicalRange {
    fn in_file(
        file: Arc<SharedFile>,
        part: Range<u64>,
        is_in_common_file: bool,
        is_on_host: bool,
    ) -> Arc<dyn Physical> {
        let bytes = part.end - part.start;
        let storage = Storage { file, part, is_in_common_file, views: BTreeMap::new() };
        Arc::new(Self { bytes, is_on_host, storage: Arc::new(Mutex::new(storage)) })
    }
}

impl Physical for PhysicalRange {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn export(&self) -> Result<SharedHandle> {
        let mut storage = self.storage.lock();
        if storage.is_in_common_file {
            storage.move_to_own_file().map_err(system_error)?;
        }
        storage.file.to_handle().map_err(system_error)
    }
}

impl CpuVirtualMemory {
    pub fn new(space: &'static AddressSpace) -> Self {
        Self { space, common: Mutex::default(), mapped: Mutex::default() }
    }
}

fn protection_for(access: Option<&Access>) -> Protection {
    match access {
        Some(Access::ReadWrite) => Protection::ReadWrite,
        Some(Access::Read) => Protection::Read,
        Some(Access::None) | None => Protection::None,
    }
}

impl VirtualMemory for CpuVirtualMemory {
    fn granularity(&self) -> u64 {
        GRANULARITY
    }

    fn reserve(&self, bytes: u64, alignment: u64, hint: Address) -> Result<Address> {
        let layout = self.space.layout;
        let alignment = alignment.max(GRANULARITY);
        let mut free = self.space.free_addresses(Zone::Reservations);
        let can_use_hint = layout.window().contains(&hint) && hint.is_multiple_of(alignment);
        let at_hint = if can_use_hint { free.take_at(layout.to_host(hint), bytes) } else { None };
        let host = at_hint.or_else(|| free.take_aligned(bytes, alignment)).ok_or(Error::OutOfMemory)?;
        Ok(layout.to_program(host))
    }

    unsafe fn release(&self, address: Address, bytes: u64) {
        let host = self.space.layout.to_host(address);
        self.space.free_addresses(Zone::Reservations).add(host..host + bytes);
    }

    fn create(&self, device: Option<DeviceId>, bytes: u64, sharing: Sharing) -> Result<Arc<dyn Physical>> {
        if sharing == Sharing::Exportable && !SharedFile::IS_EXPORTABLE {
            return Err(Error::Unsupported("memory shared between processes"));
        }
        let new_file = |bytes| SharedFile::new(bytes).map(Arc::new).map_err(system_error);
        if !SharedFile::IS_SPARSE {
            return Ok(PhysicalRange::in_file(new_file(bytes)?, 0..bytes, false, device.is_none()));
        }
        let mut common = self.common.lock();
        let (file, next) = match &mut *common {
            Some(common) => common,
            none => none.insert((new_file(COMMON_FILE_BYTES)?, 0)),
        };
        let offset = *next;
        *next = offset.checked_add(bytes).filter(|&end| end <= COMMON_FILE_BYTES).ok_or(Error::OutOfMemory)?;
        Ok(PhysicalRange::in_file(Arc::clone(file), offset..*next, true, device.is_none()))
    }

    fn import(&self, handle: SharedHandle) -> Result<Arc<dyn Physical>> {
        let opened = SharedFile::from_handle(handle).and_then(|file| Ok((file.bytes()?, file)));
        let (bytes, file) = opened.map_err(|error| Error::BadSharedHandle(error.to_string()))?;
        if bytes == 0 || !bytes.is_multiple_of(GRANULARITY) {
            return Err(Error::BadSharedHandle("its size is not that of exported memory".into()));
        }
        Ok(PhysicalRange::in_file(Arc::new(file), 0..bytes, false, false))
    }

    unsafe fn map(&self, address: Address, bytes: u64, memory: &dyn Physical, offset: u64) -> Result<()> {
        let physical: &PhysicalRange =
            (memory as &dyn Any).downcast_ref().expect("memory comes back to its own back end");
        let view = FileView { offset, bytes, protection: Protection::None };
        let mut mapped = self.mapped.lock();
        let mut storage = physical.storage.lock();
        // The host may be given access to its own memory, at the program's address.
        for start in [self.space.layout.to_host(address)].into_iter().chain(physical.is_on_host.then_some(address)) {
            // SAFETY: the range is reserved, and nothing is mapped there.
            unsafe { storage.map_view(start, view) }.map_err(system_error)?;
            storage.views.insert(start, view);
        }
        mapped.insert(address, Arc::clone(&physical.storage));
        Ok(())
    }

    unsafe fn unmap(&self, address: Address, bytes: u64) -> Result<()> {
        let storage = self.mapped.lock().remove(&address).expect("the range is that of one mapping");
        let mut storage = storage.lock();
        self.space.table.remove(address);
        for start in [self.space.layout.to_host(address), address] {
            if storage.views.remove(&start).is_some() {
                // SAFETY: the view is ours, and no command uses it.
                unsafe { self.space.unmap(start..start + bytes) }.map_err(system_error)?;
            }
        }
        Ok(())
    }

    unsafe fn set_access(&self, address: Address, bytes: u64, access: &[Access]) -> Result<()> {
        let layout = self.space.layout;
        let (host, devices) = access.split_last().expect("the host's access is listed");
        let mapped = self.mapped.lock();
        let mut storage = mapped[&address].lock();
        // Copies use the backing, on behalf of any of them.
        for (start, access) in [(layout.to_host(address), access.iter().max()), (address, Some(host))] {
            if let Some(view) = storage.views.get_mut(&start) {
                view.protection = protection_for(access);
                // SAFETY: the view is mapped device memory, which holds nothing of Rust's.
                unsafe { pages::protect(start..start + bytes, view.protection) }.map_err(system_error)?;
            }
        }
        self.space.table.set_mapping(address, bytes, layout.distance(), devices);
        Ok(())
    }
}
