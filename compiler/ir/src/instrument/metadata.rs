//! What a kernel's instrumentation points mean. The sanitizer reads this when the kernel calls it.

use std::fmt;
use std::sync::Arc;

use crate::effects::{Action, MemoryAccess};
use crate::{Builder, Intrinsic, Op, Order, Scope, Space, Type, Value, Values};

/// The most elements in an [`AccessGroup`]: one for each bit of a word.
pub const MAX_GROUP_ELEMENTS: usize = 32;

/// What the sanitizer wants to hear of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Instrumentation {
    /// Accesses that may be out of bounds.
    pub bounds: bool,
    /// Every access that another thread could see, and all that orders them. The kernel must run under the scheduler.
    pub events: bool,
    /// Where values from uninitialised memory go. It needs `events`.
    pub definedness: bool,
    pub coverage: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub instrumentation: Instrumentation,
    pub points: Vec<InstrumentationPoint>,
    /// The line of each [`ElementAccess`], by its number.
    pub element_lines: Vec<u32>,
}

impl Metadata {
    /// Adds a point, and appends the instruction that calls it.
    pub(crate) fn emit(
        &mut self,
        builder: &mut Builder,
        point: InstrumentationPoint,
        args: &[Value],
        results: &[Type],
    ) -> Values {
        self.points.push(point);
        builder.emit(Op::Intrinsic(Intrinsic::Instrument(self.points.len() as u32 - 1)), args, results)
    }

    pub(crate) fn point_of(&self, op: Op) -> Option<&InstrumentationPoint> {
        match op {
            Op::Intrinsic(Intrinsic::Instrument(number)) => Some(&self.points[number as usize]),
            _ => None,
        }
    }
}

/// A *taint* is a `b32` that goes with a value: 0, or a number by which the sanitizer knows the uninitialised memory that the value
/// came from. Its lowest five bits are the index of the [`ElementAccess`] that read it.
#[derive(Clone, Debug)]
pub enum InstrumentationPoint {
    /// `(address) -> address`: the start of a variable. No engine sees one.
    Variable(Arc<NamedVariable>),
    /// Threads have come to the instruction's line.
    Count,
    /// `(root address, for a write each element's value, then each one's taint)`, before the accesses. For a read that
    /// is traced, `-> (a bit for each element that is uninitialised, the taint of the first)`.
    Access(AccessGroup),
    /// `(b32: whether it changed memory)`, after an atomic or ordered read.
    OrderedRead {
        is_used: bool,
        space: Space,
    },
    Fence(Scope),
    /// A read of the clock.
    Clock,
    /// `(mask)`, after a warp collective.
    Converged,
    /// Before a barrier.
    Barrier(BarrierProperties),
    /// The start of code that only threads which have passed these barriers should run. They are named by their points.
    Epilogue(Vec<u32>),
    /// `(taint)`
    Use(ValueUse),
}

impl InstrumentationPoint {
    /// Whether these are the types of its arguments and results.
    pub(crate) fn accepts(&self, args: &[Type], results: &[Type]) -> bool {
        use InstrumentationPoint::*;
        use Type::B32;
        match (self, args, results) {
            (Access(group), [root, ..], [] | [B32, B32]) => *root == group.space.address_type(),
            (Variable(_), [B32], [B32])
            | (OrderedRead { .. } | Converged | Use(_), [B32], [])
            | (Count | Fence(_) | Clock | Barrier(_) | Epilogue(_), [], []) => true,
            _ => false,
        }
    }
}

/// The root addresses for which a point that only checks bounds need not call the sanitizer, which fills this in when it
/// is called. It is an inline cache of the allocation that the point last hit.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct BoundsCache {
    pub lowest: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct BarrierProperties {
    /// All of a warp must come to this very instruction.
    pub is_aligned: bool,
    /// It is `__syncthreads`, for which that holds of the whole block.
    pub is_block_wide: bool,
    pub waits: bool,
    /// The points of the barriers that can follow without going round a loop.
    pub following: Vec<u32>,
}

/// A use of a value for which it must be initialised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueUse {
    /// The address of an access.
    Address(Space),
    /// A branch, and whether it decides on a write to global memory.
    Branch { guards_write: bool },
}

/// A variable in shared or local memory.
#[derive(Debug, PartialEq, Eq)]
pub struct NamedVariable {
    pub name: String,
    pub space: Space,
    /// `None` for dynamic shared memory.
    pub bytes: Option<u32>,
}

/// Accesses whose addresses differ only by constants, with nothing between them that orders memory or changes it.
#[derive(Clone, Debug)]
pub struct AccessGroup {
    pub action: Action,
    pub space: Space,
    pub order: Order,
    /// The variable that the address was derived from, and its offset in its own space.
    pub variable: Option<(Arc<NamedVariable>, u32)>,
    pub elements: Vec<ElementAccess>,
    /// The number of the first element among all of the kernel's.
    pub first_element: u32,
    /// The offsets that the elements span.
    pub span: [i64; 2],
    /// An alignment of the root that is enough for all elements, if there is one.
    pub root_alignment: Option<u32>,
    /// Whether a write's values come from arithmetic, as padding that is merely copied does not.
    pub is_computed: bool,
}

/// One value that an [`AccessGroup`] reads or writes.
#[derive(Clone, Copy, Debug)]
pub struct ElementAccess {
    /// From the root.
    pub offset: i64,
    pub bytes: u32,
    /// The offset and the alignment of the instruction's whole access.
    pub instruction: (i64, u32),
    pub line: u32,
}

impl AccessGroup {
    pub(super) fn new(access: MemoryAccess, variable: Option<(Arc<NamedVariable>, u32)>) -> AccessGroup {
        AccessGroup {
            action: access.action,
            space: access.space,
            order: access.order,
            variable: variable.filter(|(variable, _)| [Space::Generic, variable.space].contains(&access.space)),
            elements: Vec::new(),
            first_element: 0,
            span: [i64::MAX, i64::MIN],
            root_alignment: Some(1),
            is_computed: false,
        }
    }

    pub(super) fn add(&mut self, element: ElementAccess) {
        let (start, alignment) = element.instruction;
        self.span[0] = self.span[0].min(element.offset);
        self.span[1] = self.span[1].max(element.offset + i64::from(element.bytes));
        self.root_alignment = match self.root_alignment {
            Some(so_far) if start % i64::from(alignment) == 0 => Some(so_far.max(alignment)),
            _ => None,
        };
        self.elements.push(element);
    }

    /// The offsets that must lie in the variable. NVIDIA's compiler widens reads, so those need only start there.
    pub fn required_offsets(&self, element: &ElementAccess) -> [i64; 2] {
        match self.action {
            Action::Read => [element.instruction.0, element.instruction.0 + 1],
            _ => [element.offset, element.offset + i64::from(element.bytes)],
        }
    }
}

impl fmt::Display for InstrumentationPoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            InstrumentationPoint::Variable(variable) => write!(out, "start of `{}`", variable.name),
            InstrumentationPoint::Count => write!(out, "coverage counter"),
            InstrumentationPoint::Access(group) => {
                let offsets: Vec<i64> = group.elements.iter().map(|element| element.offset).collect();
                write!(out, "{:?} of {:?} at offsets {offsets:?}", group.action, group.space)
            }
            InstrumentationPoint::OrderedRead { space, .. } => write!(out, "ordered read of {space:?}"),
            InstrumentationPoint::Fence(scope) => write!(out, "fence of scope {scope:?}"),
            InstrumentationPoint::Clock => write!(out, "read of the clock"),
            InstrumentationPoint::Converged => write!(out, "lanes have converged"),
            InstrumentationPoint::Barrier(_) => write!(out, "barrier"),
            InstrumentationPoint::Epilogue(barriers) => write!(out, "work that follows the barriers {barriers:?}"),
            InstrumentationPoint::Use(how) => write!(out, "use as {how:?}"),
        }
    }
}
