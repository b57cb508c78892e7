//! Reads of memory that nothing has set, and the uses that make such a read a bug.
//!
//! A read only hands out a taint. It is reported when the value is written to global memory, chooses an address, or
//! decides a branch. CUB computes on whatever is in the unused part of a tile of shared memory and then drops the result,
//! so a value from there is let off with the last two unless global memory is at stake.

use smallvec::SmallVec;
use understudy_backend::lanes::Operands;
use understudy_ir::Space;
use understudy_ir::instrument::{AccessGroup, ElementAccess, InstrumentationPoint, MAX_GROUP_ELEMENTS, Use};
use understudy_options::message::{Escaped, demangle};

use super::{Accesses, Watch};
use crate::{Finding, Rule, count};

/// How many a block remembers. Further ones count as reads of set memory.
const MOST_READS: usize = 1 << 16;

/// A thread's run of a probe in which some elements were unset.
struct Read {
    probe: u32,
    thread: u32,
    root: u64,
    is_shared: bool,
    /// The elements that may be the padding of a structure.
    padding: u32,
    /// The elements that found a tainted value in shared memory, each with that taint.
    inherited: SmallVec<[(u8, u32); 2]>,
}

#[derive(Default)]
pub struct Reads {
    all: Vec<Read>,
    /// Findings in shared memory, each with its line. The write that was missed may yet come, and make it a race.
    pub postponed: Vec<(u32, Finding)>,
}

impl Reads {
    pub fn clear(&mut self) {
        self.all.clear();
    }

    /// Gives the taint of the first member.
    fn add(&mut self, read: Read) -> Option<u32> {
        (self.all.len() < MOST_READS)
            .then(|| self.all.push(read))
            .map(|()| (self.all.len() * MAX_GROUP_ELEMENTS) as u32)
    }

    fn parts(taint: u32) -> (usize, usize) {
        (taint as usize / MAX_GROUP_ELEMENTS - 1, taint as usize % MAX_GROUP_ELEMENTS)
    }

    /// The taint of the read that first met unset memory.
    fn origin(&self, taint: u32) -> u32 {
        let (read, index) = Reads::parts(taint);
        self.all[read].inherited.iter().find(|it| usize::from(it.0) == index).map_or(taint, |it| it.1)
    }

    /// The taint that a value leaves in shared memory.
    pub fn pass_on(&mut self, taint: u32, is_computed: bool) -> u32 {
        let origin = self.origin(taint);
        let (read, index) = Reads::parts(origin);
        self.all[read].padding &= !(u32::from(is_computed) << index);
        origin
    }
}

/// Padding follows a field, and is shorter than the strictest alignment. `set` is for the sixteen bytes round `offset`.
pub fn may_be_padding(offset: u64, set: u64) -> bool {
    set & ((1 << (offset % 16)) - 1) != 0
}

pub fn locate_shared(group: &AccessGroup, offset: u32) -> String {
    match &group.variable {
        Some((variable, start)) => format!(
            "the address is at offset {} of `{}`",
            offset.wrapping_sub(*start),
            Escaped(demangle(&variable.name))
        ),
        None => format!("the address is at offset {offset} of the block's shared memory"),
    }
}

impl Watch<'_> {
    /// Taints a member's value in one lane. `shared` is its offset, if it is in shared memory.
    #[cold]
    pub(super) fn read_unset(
        &mut self,
        accesses: &mut Accesses,
        lane: usize,
        index: usize,
        shared: Option<u32>,
        is_padding: bool,
        earlier: Option<u32>,
    ) {
        let mut first = accesses.call.result_vector::<u32>(1)[lane];
        if first == 0 {
            let root = shared.map_or(accesses.call.arg(0, lane), |at| {
                u64::from(at).wrapping_sub(accesses.group.elements[index].offset as u64)
            });
            let Some(taint) = self.add_read(accesses.probe, lane, root, shared.is_some()) else { return };
            (first, accesses.call.result_vector::<u32>(1)[lane]) = (taint, taint);
        }
        accesses.call.result_vector::<u32>(0)[lane] |= 1 << index;
        let read = &mut self.known.unset.all[Reads::parts(first).0];
        read.padding |= u32::from(is_padding) << index;
        read.inherited.extend(earlier.map(|taint| (index as u8, taint)));
    }

    fn add_read(&mut self, probe: u32, lane: usize, root: u64, is_shared: bool) -> Option<u32> {
        let read = Read { probe, thread: self.thread(lane), root, is_shared, padding: 0, inherited: SmallVec::new() };
        self.known.unset.add(read)
    }

    /// The taint that an atomic leaves in a word of shared memory which was unset.
    #[cold]
    pub(super) fn accumulate_unset(&mut self, accesses: &Accesses, lane: usize, offset: u32) -> u32 {
        let root = u64::from(offset).wrapping_sub(accesses.group.elements[0].offset as u64);
        self.add_read(accesses.probe, lane, root, true).unwrap_or(0)
    }

    #[cold]
    pub(super) fn update_unset(&self, member: &ElementAccess, lane: usize, place: &dyn Fn() -> String) {
        self.report(Rule::UninitialisedRead, [member.line, 0], || {
            let summary =
                format!("atomic update of {} of global memory that was never set", count(member.bytes.into(), "byte"));
            self.actor(Some(self.thread(lane)), member.line).finding(Rule::UninitialisedRead, summary).note(place())
        });
    }

    /// A tainted value is written to global memory.
    #[cold]
    pub(super) fn keep_taint(&mut self, taint: u32, group: &AccessGroup, member: &ElementAccess, lane: usize) {
        let (read, index) = Reads::parts(self.known.unset.origin(taint));
        if group.is_computed || self.known.unset.all[read].padding >> index & 1 == 0 {
            self.report_unset(taint, "is written to global memory", member.line, lane);
        }
    }

    pub(super) fn use_taints(&mut self, call: &Operands, how: Use) {
        let taints = call.arg_vector::<u32>(0);
        if self.known.unset.all.is_empty() {
            return;
        }
        let (what, risks_global) = match how {
            Use::Address(space) => ("chooses an address", space == Space::Global),
            Use::Branch { guards_write } => ("decides a branch", guards_write),
        };
        for lane in call.lanes().filter(|&lane| taints[lane] != 0) {
            if risks_global || !self.known.unset.all[Reads::parts(self.known.unset.origin(taints[lane])).0].is_shared {
                self.report_unset(taints[lane], what, self.warp.line(), lane);
            }
        }
    }

    fn report_unset(&mut self, taint: u32, what: &str, line: u32, lane: usize) {
        let (read, index) = Reads::parts(self.known.unset.origin(taint));
        let read = &self.known.unset.all[read];
        let InstrumentationPoint::Access(group) = &self.watched.program.notes.points[read.probe as usize] else {
            unreachable!("it read")
        };
        let (member, space) = (&group.elements[index], if read.is_shared { "shared" } else { "global" });
        let finding = self.if_new(Rule::UninitialisedRead, [member.line, 0], || {
            let address = read.root.wrapping_add_signed(member.offset);
            let place = match read.is_shared {
                true => Some(locate_shared(group, address as u32)),
                false => self.sanitizer.regions.find(address).map(|region| region.locate(address)),
            };
            let summary =
                format!("read of {} of {space} memory that was never set", count(member.bytes.into(), "byte"));
            let finding = self.actor(Some(read.thread), member.line).finding(Rule::UninitialisedRead, summary);
            let finding = finding
                .note(format!("what comes of it {what} at {}", self.actor(Some(self.thread(lane)), line).describe()));
            place.into_iter().fold(finding, |finding, place| finding.note(place))
        });
        match finding {
            Some(finding) if read.is_shared => self.known.unset.postponed.push((member.line, finding)),
            finding => finding.into_iter().for_each(|finding| self.sanitizer.report(finding)),
        }
    }

    /// Reports what has been postponed, as the block stops.
    pub fn conclude(&mut self) {
        self.known.unset.postponed.drain(..).for_each(|(_, finding)| self.sanitizer.report(finding));
    }
}
