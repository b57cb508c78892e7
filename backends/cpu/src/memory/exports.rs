//! Allocations that other processes can map.
//!
//! Memory is private until it is exported. Then its pages move, at the same addresses, into one sparse shared file, at
//! an offset equal to their address. One file serves all exports, since descriptors are few. Threads that write to the
//! pages meanwhile [wait for the move](while_writes_wait).

use std::collections::hash_map::Entry;
use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;
use understudy_backend::{Address, DeviceId, IpcHandle};

use super::chunks::{CHUNK_BYTES, ChunkPlace, advise};
use super::layout::Zone;
use super::space::AddressSpace;
use crate::exec::traps::while_writes_wait;
use crate::sys::Locator;
use crate::sys::pages::{self, Protection};
use crate::sys::shared_file::SharedFile;

/// The first word of a handle.
const MAGIC: u64 = u64::from_le_bytes(*b"UNipc\0\0\x01");
/// Covers every address that the system hands out unasked.
const FILE_BYTES: u64 = 1 << 48;

#[derive(Default)]
pub struct Exports {
    file: Option<SharedFile>,
    /// The start and end of the pages that have moved. Each start is that of a run.
    moved: FxHashMap<Address, Address>,
}

impl Exports {
    /// # Safety
    /// The range is a live allocation in chunks of this place.
    pub unsafe fn share(&mut self, address: Address, bytes: u64, place: ChunkPlace) -> io::Result<IpcHandle> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SharedFile::new(FILE_BYTES)?),
        };
        let range = pages::enclosing(address, bytes);
        if let Entry::Vacant(unmoved) = self.moved.entry(range.start) {
            // SAFETY: the pages are those of a live allocation, which holds nothing of Rust's.
            unsafe { move_to_file(range.clone(), file) }?;
            advise(range.clone(), place);
            unmoved.insert(range.end);
        }
        let Locator { process, descriptor, inode } = file.locator()?;
        let words = [MAGIC, process, descriptor, inode, address, bytes, 0, 0].map(u64::to_le_bytes);
        Ok(IpcHandle(words.as_flattened().try_into().expect("eight words are 64 bytes")))
    }

    /// Makes the run that starts at `address` private again, if it was shared.
    ///
    /// # Safety
    /// The run's contents are not needed.
    #[inline]
    pub unsafe fn withdraw(&mut self, address: Address, place: ChunkPlace) -> io::Result<()> {
        if let Some(file) = &self.file
            && let Some(end) = self.moved.remove(&address)
        {
            file.discard(address..end);
            // SAFETY: the pages are the arena's, and their contents are not needed.
            unsafe { pages::replace(address..end, Protection::ReadWrite) }?;
            advise(address..end, place);
        }
        Ok(())
    }
}

/// # Safety
/// The pages are ours, are readable and writable, and hold nothing of Rust's.
unsafe fn move_to_file(range: Range<Address>, file: &SharedFile) -> io::Result<()> {
    // SAFETY: the pages are ours. Once they are read-only nothing changes them, and the file gets their contents.
    while_writes_wait(|| unsafe {
        pages::protect(range.clone(), Protection::Read)?;
        let contents = std::slice::from_raw_parts(range.start as _, (range.end - range.start) as usize);
        copy_sparsely(contents, file, range.start)
            .and_then(|()| file.map_over(range.clone(), range.start, Protection::ReadWrite))
            .inspect_err(|_| _ = pages::protect(range.clone(), Protection::ReadWrite))
    })
}

/// Leaves out pages of zeros, so that exporting a large untouched allocation does not make it resident.
fn copy_sparsely(contents: &[u8], file: &SharedFile, offset: u64) -> io::Result<()> {
    let zeros = vec![0; pages::size() as usize];
    for (page, offset) in contents.chunks(zeros.len()).zip((offset..).step_by(zeros.len())) {
        if page != zeros {
            file.write(offset, page)?;
        }
    }
    Ok(())
}

/// Another process's allocation, mapped in a device's zone.
pub struct ImportedPages {
    space: &'static AddressSpace,
    zone: Zone,
    /// The addresses that it has taken.
    taken: Range<Address>,
    /// The host's address of the allocation.
    pub address: Address,
    pub bytes: u64,
}

impl ImportedPages {
    pub fn open(space: &'static AddressSpace, device: DeviceId, handle: &IpcHandle) -> io::Result<ImportedPages> {
        let words: [u64; 8] = std::array::from_fn(|index| u64::from_le_bytes(handle.0.as_chunks().0[index]));
        let [MAGIC, process, descriptor, inode, address @ ..FILE_BYTES, bytes @ 1..FILE_BYTES, 0, 0] = words else {
            return Err(io::Error::other("it was not made by Understudy's CPU device"));
        };
        let file = SharedFile::locate(Locator { process, descriptor, inode })?;
        let there = pages::enclosing(address, bytes);
        let mapped_bytes = there.end - there.start;

        // The last chunk leaves room for the margin of whatever follows.
        let zone = Zone::Device(device);
        let taken_bytes = mapped_bytes.next_multiple_of(CHUNK_BYTES) + CHUNK_BYTES;
        let start = space.free_addresses(zone).take(taken_bytes).ok_or(io::ErrorKind::OutOfMemory)?;
        let taken = start..start + taken_bytes;
        let import = ImportedPages { space, zone, taken, address: start + (address - there.start), bytes };
        // SAFETY: the addresses have just been taken, and nothing is mapped there.
        unsafe { file.map_over(start..start + mapped_bytes, there.start, Protection::ReadWrite) }?;
        advise(start..start + mapped_bytes, ChunkPlace::Zone(zone));
        Ok(import)
    }
}

impl Drop for ImportedPages {
    fn drop(&mut self) {
        // SAFETY: these are the pages that `open` mapped, and its owner has finished with them.
        if unsafe { self.space.unmap(pages::enclosing(self.address, self.bytes)) }.is_ok() {
            self.space.free_addresses(self.zone).add(self.taken.clone());
        }
    }
}
