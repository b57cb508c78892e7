//! Sets of the bytes of shared memory.

/// Some of the 64 bytes in one chunk of a [`ByteSet`].
#[derive(Clone, Copy)]
pub struct ByteMask {
    pub chunk: u32,
    pub bits: u64,
}

impl ByteMask {
    /// The bytes of an access, which is aligned and so lies in one chunk.
    #[inline(always)]
    pub fn of_access(offset: u32, bytes: u32) -> ByteMask {
        ByteMask { chunk: offset / u64::BITS, bits: ((1 << bytes) - 1) << (offset % u64::BITS) }
    }
}

/// A bit for each byte. Bytes beyond its size are never in it.
#[derive(Default)]
pub struct ByteSet(Vec<u64>);

impl ByteSet {
    /// Makes it an empty set among so many bytes.
    pub fn reset(&mut self, bytes: u32) {
        self.0.clear();
        self.0.resize(bytes.div_ceil(u64::BITS) as usize, 0);
    }

    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    #[inline(always)]
    pub fn chunk(&self, chunk: u32) -> u64 {
        self.0.get(chunk as usize).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn contains_any(&self, mask: ByteMask) -> bool {
        self.chunk(mask.chunk) & mask.bits != 0
    }

    #[inline(always)]
    pub fn contains_all(&self, mask: ByteMask) -> bool {
        self.chunk(mask.chunk) & mask.bits == mask.bits
    }

    /// A bit for each of `count` bytes from an aligned offset.
    #[inline(always)]
    pub fn bits_at(&self, offset: u32, count: u32) -> u32 {
        let mask = ByteMask::of_access(offset, count);
        ((self.chunk(mask.chunk) & mask.bits) >> (offset % u64::BITS)) as u32
    }

    #[inline(always)]
    pub fn insert(&mut self, mask: ByteMask) {
        self.set(mask, true);
    }

    #[inline(always)]
    pub fn set(&mut self, mask: ByteMask, is_member: bool) {
        if let Some(bits) = self.0.get_mut(mask.chunk as usize) {
            *bits = if is_member { *bits | mask.bits } else { *bits & !mask.bits };
        }
    }

    /// Removes the bytes of one chunk, and gives them.
    pub fn take_chunk(&mut self, chunk: u32) -> ByteMask {
        ByteMask { chunk, bits: self.0.get_mut(chunk as usize).map_or(0, std::mem::take) }
    }
}
