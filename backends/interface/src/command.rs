//! The work that a queue does. Commands can be cloned, so that a graph can keep them and submit them many times.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use crate::hooks::LaunchHooks;
use crate::{Address, Event, Kernel};

#[derive(Clone)]
pub enum Command {
    Memcpy(Memcpy),
    Memset(Memset),
    Launch(Launch),
    /// Holds the queue until the event, which may be another device's, has happened.
    Wait(Arc<dyn Event>),
    /// Runs on a thread that is neither the program's nor needed by kernels, and holds the queue until it returns.
    Host(HostFunction),
    /// Holds the queue until `comparison` holds between the word in memory and `value`.
    WaitValue {
        address: Address,
        value: Word,
        comparison: Comparison,
    },
    /// Stores a word, after everything before it is visible.
    WriteValue {
        address: Address,
        value: Word,
    },
}

pub type HostFunction = Arc<dyn Fn() + Send + Sync>;

/// A box of bytes. No side is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// In bytes.
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

impl Extent {
    pub const fn linear(bytes: u64) -> Self {
        Self { width: bytes, height: 1, depth: 1 }
    }

    pub const fn bytes(self) -> u64 {
        self.width.saturating_mul(self.height).saturating_mul(self.depth)
    }
}

/// Where a box's rows lie. The pitch of a dimension whose extent is 1 is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    pub address: Address,
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

impl Pitched {
    pub const fn linear(address: Address) -> Self {
        Self { address, row_pitch: 0, slice_pitch: 0 }
    }

    /// The address of row `y` of slice `z`.
    pub const fn row(self, y: u64, z: u64) -> Address {
        self.address + y * self.row_pitch + z * self.slice_pitch
    }
}

/// A copy between any two kinds of memory, the host's included.
#[derive(Clone, Debug)]
pub struct Memcpy {
    pub to: Pitched,
    pub from: Pitched,
    pub extent: Extent,
    /// The driver's own buffer that `from` points into, if any, kept alive with the command.
    pub staging: Option<Arc<[u8]>>,
}

/// Fills a box with a repeated value.
#[derive(Clone, Copy, Debug)]
pub struct Memset {
    /// Every row is aligned to the pattern, and a whole number of patterns wide.
    pub to: Pitched,
    pub extent: Extent,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    U8(u8),
    U16(u16),
    U32(u32),
}

impl Pattern {
    pub const fn bytes(self) -> u64 {
        match self {
            Self::U8(_) => 1,
            Self::U16(_) => 2,
            Self::U32(_) => 4,
        }
    }
}

/// A launch of a kernel, whose sizes the driver has checked against the device.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<dyn Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    /// Packed to the kernel's own layout.
    pub params: Arc<[u8]>,
    /// The addresses of the module's globals, by their index.
    pub globals: Arc<[Address]>,
    /// Each thread's stack.
    pub stack_bytes: u32,
    /// The size of the heap behind a kernel's `malloc`. The first launch that uses the heap fixes it.
    pub heap_bytes: u64,
    pub heap: HeapSlot,
    /// All blocks must be resident together. The driver has checked that they fit.
    pub cooperative: bool,
    /// A bit for each other device whose memory the kernel may use. A back end may allow more.
    pub peers: u32,
    /// Those of the device, over which `%smid` spreads the blocks. At least one.
    pub multiprocessors: u32,
    /// Set by the sanitizer's queue, which stands in front of the back end's under `--check`.
    pub hooks: Option<Arc<dyn LaunchHooks>>,
}

/// Where a back end keeps a context's heap for kernels, so that the heap ends with the context.
pub type HeapSlot = Arc<OnceLock<Box<dyn Any + Send + Sync>>>;

/// A naturally aligned word of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    U32(u32),
    U64(u64),
}

/// What [`Command::WaitValue`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `memory - value`, as a signed number, is not negative: a counter may wrap.
    AtLeast,
    Equal,
    /// `memory & value` is not zero.
    And,
    /// `!(memory | value)` is not zero.
    Nor,
}
