//! Probes: the calls that are put into a kernel so that it can be checked, or its lines counted.
//!
//! A probe is a [`Routine::Probe`] with a number, and the kernel's [`Notes`] say what each number means. Lowering places
//! those that need to see the PTX, and a pass the rest. A kernel without notes has no probes and costs nothing more.

mod accesses;
mod barriers;
mod definedness;
mod insert;
mod provenance;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use insert::run;

use crate::{Atomic, Builder, Function, Inst, Op, Order, Routine, Scope, Space, Type, Value, Values};

/// In a kernel with notes, an instruction's line has the number of its module above this many bits.
pub const LINE_BITS: u32 = 24;
/// The most [`Member`]s in a [`Group`]: one for each bit of a word.
pub const MOST_MEMBERS: usize = 32;

/// The line in the PTX that an instruction's `line` stands for.
pub fn ptx_line(line: u32) -> u32 {
    line % (1 << LINE_BITS)
}

/// Gives device memory addresses at which the host finds nothing. Linux maps from the top of a 47-bit space down, and
/// has no use for the sixteenth that such addresses are moved to.
pub mod disguise {
    pub(super) const SHIFT: u64 = 44;
    pub(super) const HIDDEN: u64 = 3;
    pub(super) const DISTANCE: u64 = 4 << SHIFT;

    /// Memory that lies elsewhere keeps its address.
    pub fn hide(address: u64) -> u64 {
        Some(address.wrapping_sub(DISTANCE)).filter(|&hidden| is_hidden(hidden)).unwrap_or(address)
    }

    pub fn is_hidden(address: u64) -> bool {
        address >> SHIFT == HIDDEN
    }

    pub fn reveal(address: u64) -> u64 {
        if is_hidden(address) { address + DISTANCE } else { address }
    }
}

/// Which probes a kernel is to have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// Accesses that may be out of bounds.
    pub bounds: bool,
    /// Every access that another thread could see, and all that orders them. The kernel must run under the scheduler.
    pub events: bool,
    /// Where values from unset memory go. It needs `events`.
    pub definedness: bool,
    /// Addresses may be [disguised](disguise).
    pub disguises: bool,
    pub coverage: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

impl SourceLine {
    /// nvcc names its own headers by way of its `bin` folder.
    pub fn is_in_toolkit(&self) -> bool {
        self.file.contains("/bin/..") || self.file.starts_with("/usr/include/")
    }

    pub fn is_in_library(&self) -> bool {
        self.is_in_toolkit() || self.file.contains("/site-packages/")
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub wanted: Wanted,
    pub probes: Vec<Probe>,
    /// The line of each [`Member`], by its number.
    pub member_lines: Vec<u32>,
    /// From each line on, the source that the PTX was made of, and then the calls that it was inlined at.
    pub(crate) sources: BTreeMap<u32, Vec<SourceLine>>,
}

impl Notes {
    /// The source of an instruction's line, innermost first. It is empty without `-lineinfo`.
    pub fn sources(&self, line: u32) -> &[SourceLine] {
        self.sources.range(..=line).next_back().map_or(&[], |(_, sources)| sources)
    }

    /// The same from the innermost that is the program's own: a call of `atomicAdd`, rather than its definition.
    pub fn own_sources(&self, line: u32) -> &[SourceLine] {
        let all = self.sources(line);
        &all[all.iter().position(|source| !source.is_in_library()).unwrap_or(0)..]
    }

    /// A function that is about to be inlined, with the line of the call in place of those that are not the program's
    /// own. Under `-G` even `atomicAdd` is a call.
    pub(crate) fn as_called_from(&self, callee: &Function, line: u32) -> Function {
        let mut copy = callee.clone();
        if !self.sources(line).is_empty() {
            let is_foreign = |&inst: &Inst| {
                self.sources(callee[inst].line).iter().all(SourceLine::is_in_library)
                    && !matches!(self.probe(callee[inst].op), Some(Probe::Count))
            };
            let insts = callee.blocks.values().flat_map(|block| &block.insts).copied();
            insts.filter(is_foreign).for_each(|inst| copy[inst].line = line);
        }
        copy
    }

    pub(crate) fn emit(&mut self, builder: &mut Builder, probe: Probe, args: &[Value], results: &[Type]) -> Values {
        self.probes.push(probe);
        builder.emit(Op::Routine(Routine::Probe(self.probes.len() as u32 - 1)), args, results)
    }

    fn probe(&self, op: Op) -> Option<&Probe> {
        if let Op::Routine(Routine::Probe(number)) = op { Some(&self.probes[number as usize]) } else { None }
    }
}

/// A *taint* is a `b32` that goes with a value: 0, or a number by which the runtime knows the unset memory that the value
/// came from. Its lowest five bits are the place of the [`Member`] that read it.
#[derive(Clone, Debug)]
pub enum Probe {
    /// `(address) -> address`: the start of a variable. No engine sees one.
    Variable(Arc<Variable>),
    /// Threads have come to the instruction's line.
    Count,
    /// `(root address, for a write each member's value, then each one's taint)`, before the accesses. For a read that
    /// is traced, `-> (a bit for each member that is unset, the taint of the first member)`.
    Access(Group),
    /// `(b32: whether it changed memory)`, after an atomic or ordered read.
    Observed {
        is_used: bool,
        space: Space,
    },
    Fence(Scope),
    /// A read of the clock.
    Clock,
    /// `(mask)`, after a warp operation.
    Met,
    /// Before a barrier.
    Barrier(BarrierFacts),
    /// Work on the way out, which threads have no business doing before these barriers, named by their probes.
    Epilogue(Vec<u32>),
    /// `(taint)`
    Use(Use),
}

/// The roots for which a probe of bounds alone need not call the runtime, which fills this in when it is called.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Clearance {
    pub least: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct BarrierFacts {
    /// All of a warp must come to this very instruction.
    pub is_aligned: bool,
    /// It is `__syncthreads`, for which that holds of the whole block.
    pub is_for_all: bool,
    pub waits: bool,
    /// The probes of the barriers that can follow without going round a loop.
    pub later: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// The address of an access.
    Address(Space),
    /// A branch, and whether it decides on a write to global memory.
    Branch { guards_write: bool },
}

/// One in shared or local memory.
#[derive(Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    /// `None` for dynamic shared memory.
    pub bytes: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read,
    Write,
    Update(Atomic),
}

impl Action {
    /// Whether it writes something that depends on all of the old value. Flags are set and cleared bit by bit in words
    /// that nobody has zeroed.
    pub fn needs_value(self) -> bool {
        matches!(self, Action::Update(op) if ![Atomic::Swap, Atomic::And, Atomic::Or].contains(&op))
    }
}

/// Accesses whose addresses differ only by constants, with nothing between them that orders memory or changes it.
#[derive(Clone, Debug)]
pub struct Group {
    pub action: Action,
    pub space: Space,
    pub order: Order,
    /// The variable that the address was derived from, and its offset in its own space.
    pub variable: Option<(Arc<Variable>, u32)>,
    pub members: Vec<Member>,
    /// The number of the first member among all of the kernel's.
    pub first_member: u32,
    /// The offsets that the members span.
    pub span: [i64; 2],
    /// An alignment of the root that is enough for all members, if there is one.
    pub root_alignment: Option<u32>,
    /// Whether a write's values come from arithmetic, as padding that is merely copied does not.
    pub is_computed: bool,
}

/// One value that is moved.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// From the root.
    pub offset: i64,
    pub bytes: u32,
    /// The offset and the alignment of the instruction's whole access.
    pub whole: (i64, u32),
    pub line: u32,
}

impl Group {
    /// The offsets that must lie in the variable. NVIDIA's compiler widens reads, so those need only start there.
    pub fn needs(&self, member: &Member) -> [i64; 2] {
        match self.action {
            Action::Read => [member.whole.0, member.whole.0 + 1],
            _ => [member.offset, member.offset + i64::from(member.bytes)],
        }
    }
}
