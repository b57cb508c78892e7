//! The checks of copies and fills: for races with other streams, for unset bytes, and for a source that changes too soon.
//!
//! Races are judged when a command is submitted, since they depend on no timing. What is set depends on the work before
//! it, so that is judged when the queue gets there. A copy stamps no cells: it is kept as a range, which kernels look at.

use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHasher;
use understudy_backend::{Address, Memcpy, Memset, Queue, Result, Word};

use crate::footprint::Footprint;
use crate::order::{Clock, Operation};
use crate::region::{Region, RegionKind};
use crate::shadow::{PAGE, Strength, WORD, pieces};
use crate::{Check, Finding, Rule, Sanitizer, count, sys};

/// How many copies of one region, and how many pending sources, are remembered.
const MOST_COPIES: usize = 256;
/// No padding is as long as this.
const BEYOND_PADDING: u64 = 16;

/// One side of a copy or fill.
#[derive(Clone)]
pub struct Touch {
    pub operation: Arc<Operation>,
    pub footprint: Footprint,
    pub writes: bool,
}

impl Touch {
    fn verb(&self) -> &'static str {
        if self.writes { "write" } else { "read" }
    }

    /// The other side of a race, as a note.
    pub fn describe(&self) -> String {
        format!("the other access is a {} {}", self.verb(), self.operation.stack)
    }
}

/// The work that has used a region since the host last waited for everything.
#[derive(Default)]
pub(crate) struct Traffic {
    copies: Vec<Touch>,
    /// The last of each queue.
    launches: Vec<Arc<Operation>>,
    /// The number of the last operation that wrote to it and is not among the copies.
    last_other_write: u64,
}

impl Traffic {
    pub fn operations(&self) -> impl Iterator<Item = &Arc<Operation>> {
        self.launches.iter().chain(self.copies.iter().map(|touch| &touch.operation))
    }
}

impl Region {
    #[inline]
    pub fn copies_version(&self) -> u64 {
        self.copies_version.load(Ordering::Acquire)
    }

    /// Records that a launch uses the region. Gives the copies that it races with.
    pub fn enter(&self, launch: &Arc<Operation>) -> Vec<Touch> {
        let mut traffic = self.traffic.lock();
        if !traffic.launches.iter().any(|other| Arc::ptr_eq(other, launch)) {
            traffic.launches.retain(|other| !launch.clock.covers(other));
            traffic.launches.push(Arc::clone(launch));
        }
        traffic.copies.iter().filter(|touch| touch.operation.races_with(launch)).cloned().collect()
    }
}

/// The pinned memory that pending copies read, which must be the same when the host learns that they are over.
#[derive(Default)]
pub(crate) struct Sources {
    pending: Mutex<Vec<Source>>,
    /// The number of the last operation that may have changed host memory, or may have told the host of progress.
    last_signal: AtomicU64,
}

struct Source {
    touch: Touch,
    region: Arc<Region>,
    digest: u64,
}

impl Sources {
    pub fn forget_all(&self) {
        self.pending.lock().clear();
    }
}

/// `None` if the memory is gone.
fn digest(footprint: Footprint) -> Option<u64> {
    let mut hasher = FxHasher::default();
    sys::is_mapped(footprint.span()).then(|| {
        for row in footprint.rows() {
            // SAFETY: the driver has checked that the copy lies in host memory, and that is still mapped.
            hasher.write(unsafe { std::slice::from_raw_parts(row.start as *const u8, (row.end - row.start) as usize) });
        }
        hasher.finish()
    })
}

impl Sanitizer {
    /// Records that a kernel has written where the host can see it.
    pub fn note_signal(&self, launch: &Operation) {
        self.sources.last_signal.fetch_max(launch.number, Ordering::Relaxed);
    }

    /// Memory that CUDA does not know may lie where a freed region did.
    fn live_region(&self, address: Address) -> Option<Arc<Region>> {
        self.regions.find(address).filter(|region| region.freed.get().is_none())
    }

    pub(crate) fn copy(&'static self, operation: Arc<Operation>, copy: &Memcpy, queue: &dyn Queue) -> Result<()> {
        let touch = |side, writes| Touch {
            operation: operation.clone(),
            footprint: Footprint { side, extent: copy.extent },
            writes,
        };
        let (from, to) = (touch(copy.from, false), touch(copy.to, true));
        let (source, target) = (self.touch(&from), self.touch(&to));
        if let Some(region) = &source {
            self.watch_source(&from, region);
        }
        let [source, traced_target] = [source, target.clone()].map(|it| it.filter(|region| region.is_traced()));
        if !self.has(Check::Init) || (source.is_none() && traced_target.is_none()) {
            return Ok(());
        }
        let is_to_host = target.is_none_or(|region| matches!(region.sort, RegionKind::Pinned | RegionKind::Registered));
        queue.note(Box::new(move || match (source, traced_target) {
            (source, Some(target)) => carry(source.as_deref().map(|it| (it, from.footprint)), &target, to.footprint),
            (Some(source), None) if is_to_host => self.check_set(&from, &source),
            _ => {}
        }))
    }

    pub(crate) fn fill(&self, operation: Arc<Operation>, fill: &Memset, queue: &dyn Queue) -> Result<()> {
        let footprint = Footprint { side: fill.to, extent: fill.extent };
        match self.touch(&Touch { operation, footprint, writes: true }) {
            Some(region) if self.has(Check::Init) && region.is_traced() => {
                queue.note(Box::new(move || carry(None, &region, footprint)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn write_word(&self, address: Address, value: Word) {
        if let Some(region) = self.live_region(address) {
            let offset = address - region.range.start;
            region.shadow.mark(offset..offset + if matches!(value, Word::U32(_)) { 4 } else { 8 });
        }
    }

    /// Checks one side of a command for races, and remembers it. Gives its region.
    fn touch(&self, touch: &Touch) -> Option<Arc<Region>> {
        let region = self.live_region(touch.footprint.side.address)?;
        self.check_registration(&region);
        let (floor, mut traffic) = (self.streams.floor(), region.traffic.lock());
        traffic.copies.retain(|other| other.operation.number > floor);
        let clash = |other: &Touch| {
            let may_clash = (touch.writes || other.writes) && touch.operation.races_with(&other.operation);
            Some((may_clash.then(|| touch.footprint.meeting(other.footprint))??, other.describe()))
        };
        let clash = traffic.copies.iter().find_map(clash);
        if traffic.copies.len() == MOST_COPIES {
            traffic.last_other_write = traffic.copies.remove(0).operation.number;
        }
        traffic.copies.push(touch.clone());
        region.copies_version.fetch_add(1, Ordering::Release);
        let has_rival = traffic.launches.iter().any(|launch| launch.races_with(&touch.operation));
        drop(traffic);
        if let Some((address, other)) = clash.or_else(|| has_rival.then(|| self.find_rival(touch, &region))?) {
            let summary = format!("a copy's or memset's {} is not ordered with another stream's access", touch.verb());
            let finding = Finding::of_call(Rule::StreamRace, summary, &touch.operation.stack);
            self.report(finding.note(other).note(region.locate(address)));
        }
        if touch.writes {
            self.sources.pending.lock().retain(|source| source.touch.footprint.meeting(touch.footprint).is_none());
        }
        Some(region)
    }

    /// An access of a kernel that races with the command, in words, and its address.
    fn find_rival(&self, touch: &Touch, region: &Region) -> Option<(Address, String)> {
        let (start, mut harmless) = (region.range.start, 0..0);
        let rows =
            touch.footprint.rows().map(|row| row.start - start..row.end.min(region.range.end).saturating_sub(start));
        for (number, part) in rows.flat_map(|row| pieces(row, PAGE)) {
            let page = region.shadow.page(number);
            for ((word, bytes), cell) in
                pieces(part.clone(), WORD).zip(page.cells.iter().skip((part.start / WORD) as usize))
            {
                let bytes = (1 << bytes.end) - (1 << bytes.start);
                for (stamp, writes) in
                    [(cell.write, true), (cell.read, false)].into_iter().take(1 + usize::from(touch.writes))
                {
                    let is_plain = matches!(stamp.strength(), Strength::Plain | Strength::Agreed);
                    if stamp.bytes() & bytes == 0 || !is_plain || harmless.contains(&stamp.block) {
                        continue;
                    }
                    match self.streams.launch_of(stamp.block) {
                        Some(launch) if launch.races_with(&touch.operation) => {
                            return Some((start + number * PAGE + word * WORD, launch.describe_access(stamp, writes)));
                        }
                        launch => harmless = launch.map_or(stamp.block..stamp.block + 1, |it| it.blocks.clone()),
                    }
                }
            }
        }
        None
    }

    /// A program may well fetch a buffer of which a kernel has filled only a part, and ignore the rest.
    fn check_set(&self, from: &Touch, region: &Region) {
        let start = region.range.start;
        let unset = from.footprint.rows().flat_map(|row| region.shadow.unset(row.start - start..row.end - start));
        let (mut total, mut first, mut first_long) = (0, None, None);
        for part in unset {
            total += part.end - part.start;
            first = first.or(Some(part.start));
            first_long = first_long.or((part.end - part.start >= BEYOND_PADDING).then_some(part.start));
        }
        let bytes = from.footprint.extent.bytes();
        if let Some(offset) = if total == bytes { first } else { first_long.filter(|_| self.has(Check::Strict)) } {
            let summary =
                format!("{total} of the {} that a copy brings to the host were never set", count(bytes, "byte"));
            let finding = Finding::of_call(Rule::UninitialisedCopy, summary, &from.operation.stack);
            self.report(finding.note(region.locate(start + offset)));
        }
    }

    /// Takes a digest of a pinned source, unless pending work may rightly change it.
    fn watch_source(&self, touch: &Touch, region: &Arc<Region>) {
        if !self.has(Check::Race)
            || !matches!(region.sort, RegionKind::Pinned | RegionKind::Registered)
            || touch.operation.clock.is_blind
        {
            return;
        }
        let (floor, traffic) = (self.streams.floor(), region.traffic.lock());
        let changes = |other: &Touch| other.writes && other.footprint.meeting(touch.footprint).is_some();
        if traffic.last_other_write > floor || traffic.copies.iter().any(changes) {
            return;
        }
        drop(traffic);
        let mut pending = self.sources.pending.lock();
        if pending.len() < MOST_COPIES {
            pending.extend(digest(touch.footprint).map(|digest| Source {
                touch: touch.clone(),
                region: region.clone(),
                digest,
            }));
        }
    }

    /// Looks at the sources of the copies that `clock` covers, as the host is about to learn that they are over.
    pub(crate) fn check_sources(&self, clock: &Clock) {
        let floor = self.streams.floor();
        let mut pending = self.sources.pending.lock();
        for Source { touch, region, digest: before } in pending.extract_if(.., |it| clock.covers(&it.touch.operation)) {
            let has_changed = digest(touch.footprint).is_some_and(|now| now != before);
            if has_changed && self.sources.last_signal.load(Ordering::Relaxed) <= floor {
                let summary = "the host changed a pinned buffer before it had waited for a copy from it";
                let finding = Finding::of_call(Rule::BufferChanged, summary, &touch.operation.stack);
                self.report(finding.note(region.locate(touch.footprint.side.address)));
            }
        }
    }
}

/// Marks what a command writes as set, but for what it copies from bytes that are not.
fn carry(from: Option<(&Region, Footprint)>, target: &Region, to: Footprint) {
    let mut sources = from.map(|(region, footprint)| (region, footprint.rows()));
    for row in to.rows() {
        let (first, end) = (row.start - target.range.start, row.end - target.range.start);
        let mut next = first;
        if let Some((region, rows)) = &mut sources {
            let start = rows.next().expect("both sides have one extent").start - region.range.start;
            for gap in region.shadow.unset(start..start + (end - first)) {
                target.shadow.mark(next..first + (gap.start - start));
                next = first + (gap.end - start);
            }
        }
        target.shadow.mark(next..end);
    }
}
