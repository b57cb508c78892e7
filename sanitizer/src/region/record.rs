//! All that is known of one allocation, and how a finding describes it.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use understudy_backend::Address;
use understudy_options::message::{Escaped, demangle};

use super::uses::{RangeAccess, RecentUses};
use crate::order::{StreamOp, VectorClock};
use crate::shadow::ShadowMemory;
use crate::stack::Stack;
use crate::wording::count;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegionKind {
    Device,
    Managed,
    Pinned,
    Registered,
    Mapped,
    Imported,
    Array,
    /// From `malloc` in a kernel.
    Heap,
    Variable {
        name: String,
        is_constant: bool,
        is_managed: bool,
    },
    Graph,
    /// The driver's own, such as a texture's descriptor.
    Internal,
}

impl RegionKind {
    pub(crate) fn is_host_memory(&self) -> bool {
        matches!(self, RegionKind::Pinned | RegionKind::Registered)
    }
}

/// Who allocated or freed a region.
#[derive(Clone)]
pub(crate) enum Origin {
    Host(Stack),
    /// A kernel's thread, described.
    Kernel(String),
    Driver,
}

pub(crate) struct Deallocation {
    pub by: Origin,
    /// `None` if all work had been waited for.
    pub in_stream: Option<StreamPosition>,
}

impl Deallocation {
    pub fn immediate(by: Origin) -> Deallocation {
        Deallocation { by, in_stream: None }
    }
}

/// Where a stream-ordered free stands among the operations.
pub(crate) struct StreamPosition {
    /// The work that happens before it.
    pub clock: VectorClock,
    /// The number of the first operation that was submitted after it.
    pub next_number: u64,
}

pub struct Region {
    pub(crate) range: Range<Address>,
    pub(crate) kind: RegionKind,
    pub(crate) allocated_by: Origin,
    pub(crate) freed: OnceLock<Deallocation>,
    pub(crate) shadow: ShadowMemory,
    /// Whether the host or another process can write to it without the sanitizer seeing that.
    is_exposed: AtomicBool,
    pub(crate) uses: Mutex<RecentUses>,
    /// Changes when a copy is added to `uses`, so that kernels can tell without the lock.
    pub(crate) copies_version: AtomicU64,
}

impl Region {
    pub(super) fn new(range: Range<Address>, kind: RegionKind, allocated_by: Origin) -> Region {
        use RegionKind::*;
        let is_exposed =
            matches!(kind, Managed | Pinned | Registered | Mapped | Imported | Variable { is_managed: true, .. });
        Region {
            shadow: ShadowMemory::new(range.end - range.start),
            range,
            kind,
            allocated_by,
            freed: OnceLock::new(),
            is_exposed: is_exposed.into(),
            uses: Mutex::default(),
            copies_version: AtomicU64::new(0),
        }
    }

    /// Records that another process can now write to it.
    pub fn expose(&self) {
        self.is_exposed.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.is_exposed.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether it starts uninitialised, and every write to it is seen.
    #[inline]
    pub(crate) fn tracks_initialisation(&self) -> bool {
        matches!(self.kind, RegionKind::Device | RegionKind::Heap | RegionKind::Graph) && !self.is_exposed()
    }

    pub(crate) fn is_freed(&self) -> bool {
        self.freed.get().is_some()
    }

    /// Whether it has been freed, other than in a stream that waits for `operation` first.
    #[inline]
    pub(crate) fn is_freed_for(&self, operation: &StreamOp) -> bool {
        let Some(freed) = self.freed.get() else { return false };
        let Some(StreamPosition { clock, next_number }) = &freed.in_stream else { return true };
        if operation.clock.has_unknown_order || clock.has_unknown_order {
            // Only the order of submission is left to go by.
            operation.number >= *next_number
        } else {
            !clock.covers(operation)
        }
    }

    #[inline]
    pub(crate) fn copies_version(&self) -> u64 {
        self.copies_version.load(Ordering::Acquire)
    }

    /// Records that a launch uses the region. Gives the copies that are concurrent with it.
    pub(crate) fn add_launch(&self, launch: &Arc<StreamOp>) -> Vec<RangeAccess> {
        let mut uses = self.uses.lock();
        uses.add_launch(launch);
        uses.copies.iter().filter(|copy| copy.operation.is_concurrent_with(launch)).cloned().collect()
    }

    /// Says where `address` is in relation to the region, and who allocated and freed that.
    pub(crate) fn describe_address(&self, address: Address) -> String {
        let Range { start, end } = self.range;
        let relation = if address < start {
            format!("{} before the start of", count(start - address, "byte"))
        } else if address >= end {
            format!("{} past the end of", count(address - end, "byte"))
        } else {
            format!("at offset {} of", address - start)
        };
        format!("{address:#x} is {relation} {self}")
    }

    /// "a device allocation of 128 bytes".
    pub(crate) fn noun(&self) -> String {
        let noun = match &self.kind {
            RegionKind::Device => "a device allocation",
            RegionKind::Managed => "a managed allocation",
            RegionKind::Pinned => "a pinned allocation",
            RegionKind::Registered => "a registered range",
            RegionKind::Mapped => "a mapping",
            RegionKind::Imported => "another process's allocation",
            RegionKind::Array => "an array",
            RegionKind::Heap => "a block from a kernel's heap",
            RegionKind::Variable { name, .. } => &format!("the variable `{}`", Escaped(demangle(name))),
            RegionKind::Graph => "a graph's allocation",
            RegionKind::Internal => "a record of the driver's",
        };
        format!("{noun} of {}", count(self.bytes(), "byte"))
    }

    pub(crate) fn space_name(&self) -> &'static str {
        if matches!(self.kind, RegionKind::Variable { is_constant: true, .. }) { "constant" } else { "global" }
    }
}

impl Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.noun())?;
        match &self.allocated_by {
            Origin::Host(stack) => write!(f, "\n    made {stack}")?,
            Origin::Kernel(thread) => write!(f, "\n    made at {thread}")?,
            Origin::Driver => {}
        }
        match self.freed.get().map(|freed| &freed.by) {
            Some(Origin::Host(stack)) => write!(f, "\n    freed {stack}"),
            Some(Origin::Kernel(thread)) => write!(f, "\n    freed at {thread}"),
            Some(Origin::Driver) => write!(f, "\n    freed with what owned it"),
            None => Ok(()),
        }
    }
}

/// The note for a pointer that could not be freed, which lies in `region` if in any.
pub(crate) fn describe_pointer(address: Address, region: Option<&Region>) -> String {
    match region {
        Some(region) => region.describe_address(address),
        None => format!("it is {address:#x}"),
    }
}
