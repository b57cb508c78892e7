//! Sets of the bytes of shared memory.

/// A word of a [`Bytes`], and some of its bits.
pub type Piece = (u32, u64);

/// A bit for each byte.
#[derive(Default)]
pub struct Bytes(Vec<u64>);

/// The piece of an access, which is aligned and so cannot have two.
#[inline(always)]
pub fn piece(offset: u32, bytes: u32) -> Piece {
    (offset / u64::BITS, ((1 << bytes) - 1) << (offset % u64::BITS))
}

impl Bytes {
    /// Makes it an empty set among so many bytes.
    pub fn reset(&mut self, bytes: u32) {
        self.0.clear();
        self.0.resize(bytes.div_ceil(u64::BITS) as usize, 0);
    }

    pub fn clear(&mut self) {
        self.0.fill(0);
    }

    /// The bits of a piece that are in the set.
    #[inline(always)]
    pub fn among(&self, (word, bits): Piece) -> u64 {
        self.0.get(word as usize).map_or(0, |own| own & bits)
    }

    /// A bit for each of `count` bytes from an aligned offset.
    #[inline(always)]
    pub fn at(&self, offset: u32, count: u32) -> u32 {
        (self.among(piece(offset, count)) >> (offset % u64::BITS)) as u32
    }

    #[inline(always)]
    pub fn put(&mut self, (word, bits): Piece, is_in: bool) {
        if let Some(own) = self.0.get_mut(word as usize) {
            *own = if is_in { *own | bits } else { *own & !bits };
        }
    }

    /// Removes one word's bytes, and gives them.
    pub fn take(&mut self, word: u32) -> Piece {
        (word, self.0.get_mut(word as usize).map_or(0, std::mem::take))
    }
}
