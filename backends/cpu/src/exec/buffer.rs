//! The memory in which a block's frames, lane vectors, and shared and local memory lie.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;

/// Aligned bytes that start as zeros and only grow. Large ones cost memory only where they are touched.
#[derive(Default)]
pub struct Buffer {
    allocation: Option<(NonNull<u8>, Layout)>,
}

// SAFETY: it owns its allocation, which any thread may free.
unsafe impl Send for Buffer {}
// SAFETY: a shared reference gives only the address, and never touches the bytes.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Enough for any lane vector, and for any variable in shared or local memory.
    pub const ALIGN: usize = 1024;

    /// Makes room for `bytes`, forgetting the contents if it has to grow. Gives `None` if there is no memory.
    pub fn reserve(&mut self, bytes: usize) -> Option<*mut u8> {
        // Asking the allocator for the alignment would make it write the zeros, and so commit the pages.
        let layout = Layout::from_size_align(bytes.checked_add(Self::ALIGN)?, 1).ok()?;
        if self.allocation.is_none_or(|(_, have)| have.size() < layout.size()) {
            *self = Buffer::default();
            // SAFETY: the size is at least `ALIGN`, so it is not zero.
            self.allocation = Some((NonNull::new(unsafe { alloc_zeroed(layout) })?, layout));
        }
        Some(self.start())
    }

    /// Null until something has been reserved.
    pub fn start(&self) -> *mut u8 {
        let start = self.allocation.map_or(std::ptr::null_mut(), |(start, _)| start.as_ptr());
        start.map_addr(|address| address.next_multiple_of(Self::ALIGN))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some((start, layout)) = self.allocation {
            // SAFETY: `reserve` allocated it with this layout.
            unsafe { dealloc(start.as_ptr(), layout) };
        }
    }
}
