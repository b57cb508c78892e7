//! The table of effects: for every operation and intrinsic, its signature, what it does to memory, which threads must
//! execute it together, and whether it may block or trap.
//!
//! The verifier, the analyses and the instrumentation ask this table, and match no load or store themselves. So a new
//! operation is described once, here, and they all know it. Only code that lowers an operation matches it by name.

use crate::amd::Wave;
use crate::legalise::Compound;
pub use crate::signature::{Operand, Signature};
use crate::{
    Access, Atomic, Barrier, Binary, Float, Instruction, Intrinsic, Op, Order, Scope, Space, Type, Value, WarpOp,
};

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Effects {
    pub signature: Signature,
    pub memory: MemoryEffect,
    pub state: StateEffect,
    pub convergence: Convergence,
    /// Whether the thread may have to wait here for other threads.
    pub may_block: bool,
    /// Whether it may end the launch with a fault.
    pub may_trap: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryEffect {
    None,
    /// It accesses the addresses among its arguments.
    Access(MemoryAccess),
    /// It orders the thread's other accesses.
    Fence(Scope),
    /// It reads, and perhaps writes, at addresses that its arguments do not show: through a format string, a texture
    /// object or a callee.
    Indirect {
        writes: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryAccess {
    pub action: Action,
    pub space: Space,
    pub order: Order,
    pub extent: AccessExtent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read,
    Write,
    /// An atomic read-modify-write.
    Update(Atomic),
}

/// Which bytes an access covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessExtent {
    /// Each lane moves its own [values](Instruction::accessed_values), which lie side by side at its first argument. Those
    /// that it writes are the arguments from this index on.
    PerLane { first_written: u8 },
    /// Every argument is the address of a row of [`MATRIX_ROW_BYTES`], and the warp shares the rows out among its lanes.
    /// Each result takes the rows of eight lanes.
    MatrixRows { alignment: u8 },
}

pub const MATRIX_ROW_BYTES: u32 = 16;

/// What an operation does to state other than memory: variables, the stack pointer, the clock, the heap, the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateEffect {
    None,
    /// It reads state that only the thread itself changes.
    Reads,
    /// It changes state, or is a call of the runtime that must be neither dropped nor repeated.
    Writes,
    /// The same, and its result can change while the thread does nothing, so a loop may poll it.
    Volatile,
}

/// The scope of convergence: the threads on whose presence the operation's result depends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convergence {
    None,
    /// Whichever lanes are executing it together.
    ActiveLanes,
    /// The lanes that its first argument names.
    MemberMask,
    /// Every lane of the warp that has not exited.
    Warp,
    /// The threads of the block that take part in the barrier.
    Block,
}

const B1: Operand = Operand::Of(Type::B1);
const B32: Operand = Operand::Of(Type::B32);
const B64: Operand = Operand::Of(Type::B64);
const T: Operand = Operand::T;
const ADDRESS: Operand = Operand::Address;
/// Adjacent values in memory.
const VECTOR: Operand = Operand::Rest(&T, &[1, 2, 4, 8]);

const ANY: &[Type] = Type::ALL;
const INTEGERS: &[Type] = &[Type::B8, Type::B16, Type::B32, Type::B64];
const WORDS: &[Type] = &[Type::B32, Type::B64];
const ATOMIC_WORDS: &[Type] = &[Type::B16, Type::B32, Type::B64];
/// An `f16` or `bf16`, or two of them.
const NARROW_FLOATS: &[Type] = &[Type::B16, Type::B32];

impl Op {
    #[inline]
    pub fn effects(self) -> Effects {
        match self {
            Op::Unary(_) => generic(&[T], &[T], INTEGERS),
            Op::Binary(Binary::And | Binary::Or | Binary::Xor) => generic(&[T, T], &[T], ANY),
            Op::Binary(_) => generic(&[T, T], &[T], INTEGERS),
            Op::Compare(_) => generic(&[T, T], &[B1], INTEGERS),
            Op::Float(op, _) => generic(float_operands(op), &[T], WORDS),
            Op::FloatCompare(_) => generic(&[T, T], &[B1], WORDS),
            Op::Convert(op) => pure(Signature::Conversion(op)),
            Op::Select => generic(&[B1, T, T], &[T], ANY),
            Op::Special(special) => fixed(&[], just(special.ty())),
            Op::Parameter(offset) => pure(Signature::Parameter(offset)),
            Op::GlobalAddress(_) => fixed(&[], &[B64]),

            Op::Load(access) => generic(&[ADDRESS], &[VECTOR], INTEGERS).accesses(Action::Read, access, 1),
            Op::Store(access) => generic(&[ADDRESS, VECTOR], &[], INTEGERS).accesses(Action::Write, access, 1),
            Op::Atomic(op @ Atomic::CompareSwap, access) => {
                generic(&[ADDRESS, T, T], &[T], ATOMIC_WORDS).accesses(Action::Update(op), access, 2)
            }
            Op::Atomic(op, access) => {
                generic(&[ADDRESS, T], &[T], ATOMIC_WORDS).accesses(Action::Update(op), access, 1)
            }
            Op::Fence(scope) => fixed(&[], &[]).with_memory(MemoryEffect::Fence(scope)),

            Op::ActiveMask => fixed(&[], &[B32]).among(Convergence::ActiveLanes),
            Op::Warp(WarpOp::Sync) => fixed(&[B32], &[]).waits_for(Convergence::MemberMask),
            Op::Warp(WarpOp::Shuffle) => fixed(&[B32, B32, B32], &[B32]).waits_for(Convergence::MemberMask),
            Op::Warp(WarpOp::Ballot) => fixed(&[B32, B1], &[B32]).waits_for(Convergence::MemberMask),
            Op::Warp(WarpOp::Match) => generic(&[B32, T], &[B32], WORDS).waits_for(Convergence::MemberMask),
            Op::Warp(WarpOp::Reduce(_)) => fixed(&[B32, B32], &[B32]).waits_for(Convergence::MemberMask),
            // A barrier traps if its number or its count is out of range.
            Op::Barrier(Barrier::Sync) => fixed(&[B32, B32], &[]).waits_for(Convergence::Block).traps(),
            Op::Barrier(Barrier::Arrive) => fixed(&[B32, B32], &[]).among(Convergence::Block).traps(),
            Op::Barrier(Barrier::Count) => fixed(&[B32, B32, B1], &[B32]).waits_for(Convergence::Block).traps(),
            Op::Intrinsic(intrinsic) => intrinsic_effects(intrinsic),

            Op::Compound(Compound::Approximate { .. }) => generic(&[Operand::Rest(&T, &[1, 2])], &[T], WORDS),
            Op::Compound(Compound::Narrow(op, ..)) => generic(float_operands(op), &[T], NARROW_FLOATS),
            Op::Compound(Compound::Convert { from, to, .. }) => fixed(just(from.ty()), just(to.ty())),
            Op::Compound(Compound::Flush | Compound::Saturate) => generic(&[T], &[T], WORDS),
            Op::Get(variable) => pure(Signature::ReadOf(variable)).with_state(StateEffect::Reads),
            Op::Set(variable) => pure(Signature::WriteOf(variable)).with_state(StateEffect::Writes),
            Op::FrameBase | Op::StackTop => fixed(&[], &[B32]).with_state(StateEffect::Reads),
            Op::SetStackTop => fixed(&[B32], &[]).with_state(StateEffect::Writes).traps(),
            // The callee may do anything.
            Op::Call(callee) => pure(Signature::CallOf(callee))
                .with_memory(MemoryEffect::Indirect { writes: true })
                .with_state(StateEffect::Writes)
                .waits_for(Convergence::Block)
                .traps(),
        }
    }

    /// Short for [`Effects::is_pure`].
    #[inline]
    pub fn is_pure(self) -> bool {
        self.effects().is_pure()
    }

    /// Short for [`Effects::is_warp_collective`].
    #[inline]
    pub fn is_collective(self) -> bool {
        self.effects().is_warp_collective()
    }
}

#[inline]
fn intrinsic_effects(intrinsic: Intrinsic) -> Effects {
    const READS: MemoryEffect = MemoryEffect::Indirect { writes: false };
    const WRITES: MemoryEffect = MemoryEffect::Indirect { writes: true };
    let runtime_call = |effects: Effects| effects.with_state(StateEffect::Writes);
    match intrinsic {
        Intrinsic::Printf => runtime_call(fixed(&[B64, B64], &[B32])).with_memory(READS).traps(),
        Intrinsic::AssertFail => runtime_call(fixed(&[B64, B64, B32, B64, B64], &[])).with_memory(READS).traps(),
        Intrinsic::GlobalTimer => fixed(&[], &[B64]).with_state(StateEffect::Volatile),
        // A loop may wait for another thread to free memory.
        Intrinsic::Malloc => fixed(&[B64], &[B64]).with_state(StateEffect::Volatile),
        Intrinsic::Free => runtime_call(fixed(&[B64], &[])).traps(),
        Intrinsic::GridWorkspace | Intrinsic::LaunchNumber => runtime_call(fixed(&[], &[B64])),
        Intrinsic::Multiprocessors => runtime_call(fixed(&[], &[B32])),
        Intrinsic::Mma(shape) => pure(Signature::Mma(shape)).waits_for(Convergence::Warp),
        Intrinsic::LoadMatrix(load) => {
            const ROWS: Operand = Operand::Rest(&ADDRESS, &[1, 2]);
            const REGISTERS: Operand = Operand::Rest(&B32, &[1, 2, 4, 8]);
            let extent = AccessExtent::MatrixRows { alignment: load.alignment };
            let access = MemoryAccess { action: Action::Read, space: load.space, order: Order::Weak, extent };
            fixed(&[ROWS], &[REGISTERS]).with_memory(MemoryEffect::Access(access)).waits_for(Convergence::Warp).traps()
        }
        Intrinsic::Sample(sample) => runtime_call(pure(Signature::Sample(sample))).with_memory(READS).traps(),
        Intrinsic::SurfaceStore => {
            generic(&[B64, B64, Operand::Rest(&T, &[1, 2, 4])], &[], INTEGERS).with_memory(WRITES).traps()
        }
        Intrinsic::AtomicSwap128 => {
            let access = Access { space: Space::Generic, order: Order::AcquireRelease };
            fixed(&[ADDRESS, Operand::Rest(&B64, &[2, 4])], &[B64, B64]).accesses(
                Action::Update(Atomic::Swap),
                access,
                1,
            )
        }
        Intrinsic::Wave(op) => runtime_call(wave_signature(op)).among(Convergence::ActiveLanes),
        Intrinsic::Instrument(number) => runtime_call(pure(Signature::InstrumentationPoint(number))).traps(),
    }
}

#[inline]
fn wave_signature(op: Wave) -> Effects {
    match op {
        Wave::Lane => fixed(&[], &[B32]),
        Wave::Ballot => fixed(&[B1], &[B64]),
        Wave::All => fixed(&[B1], &[B1]),
        Wave::Permute => fixed(&[B32, B32], &[B32]),
        _ => fixed(&[], &[]),
    }
}

#[inline]
fn float_operands(op: Float) -> &'static [Operand] {
    &[T, T, T][..op.arity()]
}

/// The list of one operand of this type.
#[inline]
fn just(ty: Type) -> &'static [Operand] {
    match ty {
        Type::B1 => &[B1],
        Type::B8 => &[Operand::Of(Type::B8)],
        Type::B16 => &[Operand::Of(Type::B16)],
        Type::B32 => &[B32],
        Type::B64 => &[B64],
    }
}

/// A row without effects, to which the methods below add.
#[inline]
fn pure(signature: Signature) -> Effects {
    Effects {
        signature,
        memory: MemoryEffect::None,
        state: StateEffect::None,
        convergence: Convergence::None,
        may_block: false,
        may_trap: false,
    }
}

#[inline]
fn fixed(args: &'static [Operand], results: &'static [Operand]) -> Effects {
    generic(args, results, &[])
}

#[inline]
fn generic(args: &'static [Operand], results: &'static [Operand], t: &'static [Type]) -> Effects {
    pure(Signature::Operands { args, results, t })
}

impl Effects {
    #[inline]
    fn with_memory(self, memory: MemoryEffect) -> Effects {
        Effects { memory, ..self }
    }

    #[inline]
    fn with_state(self, state: StateEffect) -> Effects {
        Effects { state, ..self }
    }

    #[inline]
    fn accesses(self, action: Action, Access { space, order }: Access, first_written: u8) -> Effects {
        let extent = AccessExtent::PerLane { first_written };
        self.with_memory(MemoryEffect::Access(MemoryAccess { action, space, order, extent })).traps()
    }

    #[inline]
    fn among(self, convergence: Convergence) -> Effects {
        Effects { convergence, ..self }
    }

    #[inline]
    fn waits_for(self, convergence: Convergence) -> Effects {
        Effects { convergence, may_block: true, ..self }
    }

    #[inline]
    fn traps(self) -> Effects {
        Effects { may_trap: true, ..self }
    }
}

impl Effects {
    /// Whether the results depend only on the arguments and the thread, so that it may be moved or repeated.
    #[inline]
    pub fn is_pure(self) -> bool {
        self.memory == MemoryEffect::None
            && self.state == StateEffect::None
            && self.convergence == Convergence::None
            && !self.may_trap
    }

    /// Whether it must stay although nothing uses its results. A weak load need not, although it may trap: `ptxas`
    /// drops an unused one too.
    #[inline]
    pub fn has_side_effects(self) -> bool {
        let affects_memory = match self.memory {
            MemoryEffect::None => self.may_trap,
            MemoryEffect::Access(access) => access.writes() || access.is_ordered(),
            MemoryEffect::Fence(_) | MemoryEffect::Indirect { .. } => true,
        };
        affects_memory || self.may_block || matches!(self.state, StateEffect::Writes | StateEffect::Volatile)
    }

    /// Whether it waits for other lanes of the warp, and for no other thread.
    #[inline]
    pub fn is_warp_collective(self) -> bool {
        matches!(self.convergence, Convergence::MemberMask | Convergence::Warp)
    }

    /// Whether it is a barrier, or a call of a function that may have one.
    #[inline]
    pub fn is_block_collective(self) -> bool {
        self.convergence == Convergence::Block
    }

    /// Whether its result can show, with no barrier or fence, what other threads have done meanwhile.
    #[inline]
    pub fn observes_other_threads(self) -> bool {
        self.state == StateEffect::Volatile || self.access().is_some_and(|access| access.reads() && access.is_ordered())
    }

    #[inline]
    pub fn access(self) -> Option<MemoryAccess> {
        match self.memory {
            MemoryEffect::Access(access) => Some(access),
            _ => None,
        }
    }

    /// The access, if each lane makes its own at its first argument.
    #[inline]
    pub fn per_lane_access(self) -> Option<MemoryAccess> {
        self.access().filter(|access| matches!(access.extent, AccessExtent::PerLane { .. }))
    }

    /// The access, if each lane only reads at its first argument.
    #[inline]
    pub fn per_lane_read(self) -> Option<MemoryAccess> {
        self.per_lane_access().filter(|access| access.action == Action::Read)
    }
}

impl MemoryAccess {
    #[inline]
    pub fn reads(self) -> bool {
        self.action != Action::Write
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.action != Action::Read
    }

    #[inline]
    pub fn is_update(self) -> bool {
        matches!(self.action, Action::Update(_))
    }

    /// Whether it is atomic, volatile or stronger, so that threads may use it to synchronise.
    #[inline]
    pub fn is_ordered(self) -> bool {
        self.is_update() || self.order != Order::Weak
    }
}

impl Action {
    /// Whether it writes something that depends on all of the old value. Flags are set and cleared bit by bit in words
    /// that nobody has zeroed.
    pub fn needs_value(self) -> bool {
        matches!(self, Action::Update(op) if ![Atomic::Swap, Atomic::And, Atomic::Or].contains(&op))
    }
}

impl Instruction {
    /// The arguments that are addresses of its access.
    pub fn accessed_addresses(&self) -> &[Value] {
        match self.op.effects().access().map(|access| access.extent) {
            None => &[],
            Some(AccessExtent::PerLane { .. }) => &self.args[..1],
            Some(AccessExtent::MatrixRows { .. }) => &self.args,
        }
    }

    /// The values that its access reads, or else those that it writes or combines into memory.
    pub fn accessed_values(&self) -> &[Value] {
        let Some(access) = self.op.effects().access() else { return &[] };
        match (access.action, access.extent) {
            (Action::Write, AccessExtent::PerLane { first_written }) => &self.args[first_written.into()..],
            (Action::Update(_), AccessExtent::PerLane { first_written }) => {
                &self.args[first_written.into()..][..self.results.len()]
            }
            _ => &self.results,
        }
    }
}
