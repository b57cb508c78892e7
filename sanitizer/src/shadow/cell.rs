//! The shadow of one word for race detection: the epochs of its last write and of one read, as in FastTrack.

/// The bytes in a word, the unit for which accesses are recorded.
pub const WORD: u64 = 4;
/// The byte mask of a whole word.
pub const WHOLE_WORD: u32 = 0xf;

/// How an access takes part in races.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Plain,
    /// An atomic that counts or sums. A plain read beside it gets a partial result.
    Accumulate,
    /// Any other atomic, or a volatile access. Programs peek at these with plain reads, before a `CAS` or a `max`.
    Flag,
    /// Plain writes of the same value by several threads, whose order matters neither to them nor to a reader.
    SameValue,
}

impl AccessKind {
    /// Whether it is neither atomic nor volatile.
    #[inline(always)]
    pub fn is_non_atomic(self) -> bool {
        matches!(self, AccessKind::Plain | AccessKind::SameValue)
    }
}

/// One access to one word: who made it and when, and what a report needs to name it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Epoch {
    /// The block's serial number in the process, from 1. It is 0 if there has been no access.
    pub block: u32,
    /// By the block's own clock.
    pub time: u32,
    /// From the top: the element access in 16 bits, the thread in 10, the kind in 2, and the byte mask in 4.
    details: u32,
}

impl Epoch {
    const ELEMENT_SHIFT: u32 = 16;
    const THREAD_SHIFT: u32 = 6;
    const THREAD_MASK: u32 = 0x3ff;
    const KIND_SHIFT: u32 = 4;
    /// Stands for every element access whose number does not fit.
    const UNKNOWN_ELEMENT: u32 = 0xffff;

    #[inline(always)]
    pub fn new(block: u32, time: u32, thread: u32, element: u32, kind: AccessKind, byte_mask: u32) -> Epoch {
        let details = element.min(Epoch::UNKNOWN_ELEMENT) << Epoch::ELEMENT_SHIFT
            | thread << Epoch::THREAD_SHIFT
            | (kind as u32) << Epoch::KIND_SHIFT
            | byte_mask;
        Epoch { block, time, details }
    }

    /// The number of the element access among all of its kernel's.
    pub fn element(self) -> Option<usize> {
        let element = self.details >> Epoch::ELEMENT_SHIFT;
        (element != Epoch::UNKNOWN_ELEMENT).then_some(element as usize)
    }

    #[inline(always)]
    pub fn thread(self) -> u32 {
        self.details >> Epoch::THREAD_SHIFT & Epoch::THREAD_MASK
    }

    #[inline(always)]
    pub fn kind(self) -> AccessKind {
        use AccessKind::*;
        [Plain, Accumulate, Flag, SameValue][(self.details >> Epoch::KIND_SHIFT & 3) as usize]
    }

    /// A bit for each byte of the word that was accessed.
    #[inline(always)]
    pub fn byte_mask(self) -> u32 {
        self.details & WHOLE_WORD
    }

    #[inline(always)]
    pub fn is_by_same_thread(self, other: Epoch) -> bool {
        self.block == other.block && self.thread() == other.thread()
    }

    /// Changes the kind to [`AccessKind::SameValue`], which has both bits set.
    #[inline(always)]
    pub fn mark_same_value(&mut self) {
        self.details |= (AccessKind::SameValue as u32) << Epoch::KIND_SHIFT;
    }
}

/// Where FastTrack would keep a vector of concurrent readers, this keeps one. That misses a race only if the reader that
/// was kept is ordered before the writer and another is not.
#[derive(Clone, Copy, Default)]
pub struct ShadowCell {
    pub write: Epoch,
    /// What the write put in its bytes.
    pub value: u32,
    /// A plain read, or a [displaced write](ShadowCell::displace_write).
    pub read: Epoch,
}

impl ShadowCell {
    /// Moves a plain write to the read's slot, as an atomic write is about to take its own. No read has the kind
    /// `SameValue`, so that marks it.
    #[inline(always)]
    pub fn displace_write(&mut self) {
        self.read = self.write;
        self.read.mark_same_value();
    }

    #[inline(always)]
    pub fn has_displaced_write(&self) -> bool {
        self.read.kind() == AccessKind::SameValue
    }

    /// Records a write if it only repeats one that its block made before synchronising, which no reader can notice. Says
    /// whether it did.
    #[inline(always)]
    pub fn record_if_repeat(&mut self, write: Epoch, value: u32) -> bool {
        let is_repeat = self.write.block == write.block
            && self.write.byte_mask() == write.byte_mask()
            && self.value == value
            && self.write.time != write.time
            && write.kind() == AccessKind::Plain
            && self.write.kind().is_non_atomic();
        if is_repeat {
            self.write = write;
            self.write.mark_same_value();
        }
        is_repeat
    }
}
