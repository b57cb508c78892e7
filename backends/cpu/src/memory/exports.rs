//! Allocations that other processes can map.
//!
//! Memory is private until it is exported. Then its pages move, at the same addresses, into one sparse shared file, at
//! an offset equal to their address. One file serves all exports, since descriptors are few.

use std::collections::hash_map::Entry;
use std::io;

use rustc_hash::FxHashMap;
use understudy_backend::{Address, IpcHandle};

use crate::sys::Locator;
use crate::sys::pages::{self, PageSize, Protection};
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
    /// The range is a live allocation of the arena, and nothing writes to its pages meanwhile.
    pub unsafe fn share(&mut self, address: Address, bytes: u64) -> io::Result<IpcHandle> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(SharedFile::new(FILE_BYTES)?),
        };
        let range = pages::enclosing(address, bytes);
        if let Entry::Vacant(unmoved) = self.moved.entry(range.start) {
            // SAFETY: the pages are mapped, and nothing writes to them meanwhile.
            let contents = unsafe { std::slice::from_raw_parts(range.start as _, (range.end - range.start) as usize) };
            copy_sparsely(contents, file, range.start)?;
            // SAFETY: the pages are the arena's, and the file now has their contents.
            unsafe { file.map_over(range.clone(), range.start, Protection::ReadWrite) }?;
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
    pub unsafe fn withdraw(&mut self, address: Address) -> io::Result<()> {
        if let Some(file) = &self.file
            && let Some(end) = self.moved.remove(&address)
        {
            file.discard(address..end);
            // SAFETY: the pages are the arena's, and their contents are not needed.
            unsafe { pages::replace(address..end, Protection::ReadWrite) }?;
            pages::prefer(address..end, PageSize::Small);
        }
        Ok(())
    }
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

/// Maps the allocation that a handle names, and gives its address here and its size.
pub fn import(handle: &IpcHandle) -> io::Result<(Address, u64)> {
    let words: [u64; 8] = std::array::from_fn(|index| u64::from_le_bytes(handle.0.as_chunks().0[index]));
    let [MAGIC, process, descriptor, inode, address @ ..FILE_BYTES, bytes @ 1..FILE_BYTES, 0, 0] = words else {
        return Err(io::Error::other("it was not made by Understudy's CPU device"));
    };
    let file = SharedFile::locate(Locator { process, descriptor, inode })?;
    let there = pages::enclosing(address, bytes);
    let start = pages::map(there.end - there.start, pages::size(), Protection::None)?;
    let here = start..start + (there.end - there.start);
    // SAFETY: the range was reserved just now, and is given up only if nothing will use it.
    unsafe { file.map_over(here.clone(), there.start, Protection::ReadWrite).inspect_err(|_| pages::unmap(here)) }?;
    Ok((start + (address - there.start), bytes))
}
