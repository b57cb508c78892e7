//! The allocations that kernels may use, those that have been freed, and the memory that lies under them.
//!
//! A region is what the program may touch, to the byte. It says nothing of where its memory came from, so an allocator
//! that parcels out a large block can add a region for each part, which displaces the block's own.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use understudy_backend::Address;
use understudy_options::message::{Escaped, demangle};

use crate::order::{Clock, Operation};
use crate::shadow::Shadow;
use crate::stack::Stack;
use crate::transfers::Traffic;
use crate::{count, device_va};

/// How many freed regions are remembered.
const MOST_FREED: usize = 1 << 14;
/// How much freed memory is kept from reuse, so that a stale pointer does not come to mean another allocation.
const QUARANTINE_BYTES: u64 = 64 << 20;
/// An address that is further than this from a region is not taken for a miss of it.
const NEAR: u64 = 1 << 20;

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

/// Who did something.
#[derive(Clone)]
pub enum Author {
    Host(Stack),
    /// `by ...`
    Kernel(String),
    Driver,
}

impl Author {
    pub fn caller() -> Author {
        Author::Host(Stack::here())
    }
}

pub struct Freed {
    pub by: Author,
    /// For a free in a stream, the work that comes before it, and the number of the first that was submitted after it.
    pub after: Option<(Clock, u64)>,
}

pub struct Region {
    /// As the program knows it, disguised or not.
    pub range: Range<Address>,
    pub sort: RegionKind,
    pub made: Author,
    pub freed: OnceLock<Freed>,
    pub shadow: Shadow,
    /// Whether the host or another process can write it internal_calls.
    is_exposed: AtomicBool,
    pub(crate) traffic: Mutex<Traffic>,
    /// Changes when the traffic's copies do.
    pub(crate) copies_version: AtomicU64,
}

impl Region {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.is_exposed.load(Ordering::Relaxed)
    }

    pub fn expose(&self) {
        self.is_exposed.store(true, Ordering::Relaxed);
    }

    /// Whether it starts unset, and every write to it is seen.
    #[inline]
    pub fn is_traced(&self) -> bool {
        matches!(self.sort, RegionKind::Device | RegionKind::Heap | RegionKind::Graph) && !self.is_exposed()
    }

    /// Whether it has been freed, other than in a stream that waits for `operation` first.
    #[inline]
    pub fn is_freed_for(&self, operation: &Operation) -> bool {
        self.freed.get().is_some_and(|freed| match &freed.after {
            Some((clock, next)) if operation.clock.is_blind || clock.is_blind => operation.number >= *next,
            Some((clock, _)) => !clock.covers(operation),
            None => true,
        })
    }

    /// Says where `address` is in relation to it, and then its history.
    pub fn locate(&self, address: Address) -> String {
        let Range { start, end } = self.range;
        let place = match address {
            _ if address < start => format!("{} before the start of", count(start - address, "byte")),
            _ if address >= end => format!("{} past the end of", count(address - end, "byte")),
            _ => format!("at offset {} of", address - start),
        };
        format!("{address:#x} is {place} {self}")
    }

    pub fn noun(&self) -> String {
        let noun = match &self.sort {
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

    pub fn space(&self) -> &'static str {
        if matches!(self.sort, RegionKind::Variable { is_constant: true, .. }) { "constant" } else { "global" }
    }
}

impl Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.noun())?;
        for (verb, author) in [("made", Some(&self.made)), ("freed", self.freed.get().map(|freed| &freed.by))] {
            match author {
                Some(Author::Host(stack)) => write!(f, "\n    {verb} {stack}")?,
                Some(Author::Kernel(thread)) => write!(f, "\n    {verb} {thread}")?,
                Some(Author::Driver) if verb == "freed" => write!(f, "\n    freed with what owned it")?,
                _ => {}
            }
        }
        Ok(())
    }
}

type Release = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Regions {
    map: RwLock<BTreeMap<Address, Arc<Region>>>,
    freed: Mutex<VecDeque<Arc<Region>>>,
    blocks: Mutex<Blocks>,
}

/// The memory that the back end has given, by its true addresses.
#[derive(Default)]
struct Blocks {
    ends: BTreeMap<Address, Address>,
    quarantine: VecDeque<(Range<Address>, Release)>,
    quarantined_bytes: u64,
}

impl Regions {
    /// Adds a region, in place of any that it overlaps.
    pub fn add(&self, range: Range<Address>, sort: RegionKind, made: Author) -> Arc<Region> {
        use RegionKind::*;
        let is_exposed =
            matches!(sort, Managed | Pinned | Registered | Mapped | Imported | Variable { is_managed: true, .. });
        let region = Arc::new(Region {
            shadow: Shadow::new(range.end - range.start),
            range: range.clone(),
            sort,
            made,
            freed: OnceLock::new(),
            is_exposed: is_exposed.into(),
            traffic: Mutex::default(),
            copies_version: AtomicU64::new(0),
        });
        self.forget(range.clone());
        self.map.write().insert(range.start, Arc::clone(&region));
        region
    }

    /// Drops the regions that overlap `range`.
    pub(crate) fn forget(&self, range: Range<Address>) {
        let mut map = self.map.write();
        while let Some((&start, _)) = map.range(..range.end).next_back().filter(|(_, it)| it.range.end > range.start) {
            map.remove(&start);
        }
    }

    /// Marks the region that starts at `address` as freed, if it is live, and gives it.
    pub fn free(&self, address: Address, freed: Freed) -> Option<Arc<Region>> {
        let region = self.map.read().get(&address).cloned()?;
        let is_in_use = freed.after.is_some();
        region.freed.set(freed).ok()?;
        if !is_in_use {
            region.shadow.clear();
        }
        let mut freed = self.freed.lock();
        freed.push_back(Arc::clone(&region));
        if let Some(oldest) = (freed.len() > MOST_FREED).then(|| freed.pop_front()).flatten() {
            let mut map = self.map.write();
            let is_done =
                oldest.freed.get().is_some_and(|it| it.after.is_none()) || !self.is_backed(oldest.range.start);
            if is_done && map.get(&oldest.range.start).is_some_and(|it| Arc::ptr_eq(it, &oldest)) {
                map.remove(&oldest.range.start);
            }
        }
        Some(region)
    }

    /// The region that holds `address`, live or freed.
    pub fn find(&self, address: Address) -> Option<Arc<Region>> {
        let map = self.map.read();
        map.range(..=address).next_back().map(|it| it.1).filter(|region| address < region.range.end).cloned()
    }

    /// The region that an address outside all of them was most likely meant for. A live one is likelier than any other.
    pub fn nearest(&self, address: Address) -> Option<Arc<Region>> {
        let map = self.map.read();
        let before = map.range(..=address).next_back().map(|(_, it)| (address.saturating_sub(it.range.end), it));
        let after = map.range(address..).next().map(|(start, it)| (start - address, it));
        let near = before.into_iter().chain(after).filter(|(distance, _)| *distance < NEAR);
        near.min_by_key(|(distance, it)| (it.freed.get().is_some(), *distance)).map(|(_, it)| Arc::clone(it))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Region>> {
        self.map.read().values().cloned().collect()
    }

    /// Records memory from the back end.
    pub fn add_block(&self, block: Range<Address>) {
        self.blocks.lock().ends.insert(block.start, block.end);
    }

    /// Drops a block at once, with its regions.
    pub fn forget_block(&self, block: Range<Address>) {
        self.blocks.lock().ends.remove(&block.start);
        self.forget(block);
    }

    /// Whether there is memory of ours at an address, so that a stray access to it harms only the program's own data.
    pub fn is_backed(&self, address: Address) -> bool {
        let address = device_va::to_host(address);
        self.blocks.lock().ends.range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// Takes a block that no work uses any more, and calls `release` when it has been out of use for long enough.
    pub fn retire_block(&self, block: Range<Address>, release: Release) {
        for address in [block.start, device_va::to_device(block.start)] {
            self.free(address, Freed { by: Author::Driver, after: None });
            self.find(address).into_iter().for_each(|region| region.shadow.clear());
        }
        let mut blocks = self.blocks.lock();
        blocks.quarantined_bytes += block.end - block.start;
        // One that is too large to keep should not take all the others with it.
        if block.end - block.start > QUARANTINE_BYTES {
            blocks.quarantine.push_front((block, release));
        } else {
            blocks.quarantine.push_back((block, release));
        }
        while blocks.quarantined_bytes > QUARANTINE_BYTES
            && let Some((block, release)) = blocks.quarantine.pop_front()
        {
            blocks.quarantined_bytes -= block.end - block.start;
            blocks.ends.remove(&block.start);
            release();
        }
    }
}
