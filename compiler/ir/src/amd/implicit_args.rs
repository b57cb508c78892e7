//! Implicit arguments: what a launch tells a kernel beyond the program's parameters. They follow those, so the code
//! needs none of HIP's own hidden arguments and holds no address.

use smallvec::smallvec;

use super::wave::Wave;
use crate::Type::{B32, B64};
use crate::{Axis, BlockShape, Builder, Function, Intrinsic, LANES, Op, Special, Type, Value};

/// How many bits of [`ImplicitArg::TickLength`] are a fraction.
pub const TICK_FRACTION_BITS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImplicitArg {
    BlockSize(Axis),
    GridSize(Axis),
    DynamicSharedBytes,
    /// The offset in shared memory of [`BARRIER_STATE_BYTES`](super::BARRIER_STATE_BYTES) that are not the program's.
    BarrierState,
    /// The number by which the [fault record](super::mailbox) names the kernel. It is below 2^24.
    KernelNumber,
    /// The address of the module's variable with this index.
    Global(u32),
    /// The address of the stream's [mailbox](super::mailbox).
    Mailbox,
    /// The address of the process's [fault record](super::mailbox).
    FaultRecord,
    /// See [`Intrinsic::GridWorkspace`].
    Workspace,
    /// See [`Intrinsic::LaunchNumber`].
    LaunchNumber,
    /// See [`Intrinsic::Multiprocessors`].
    Multiprocessors,
    /// The nanoseconds in a tick of the GPU's clock, with [`TICK_FRACTION_BITS`].
    TickLength,
}

impl ImplicitArg {
    /// The room that each takes among the parameters, whatever its type.
    pub const BYTES: u32 = 8;

    fn ty(self) -> Type {
        use ImplicitArg::*;
        match self {
            BlockSize(_) | GridSize(_) | DynamicSharedBytes | BarrierState | KernelNumber | Multiprocessors => B32,
            Global(_) | Mailbox | FaultRecord | Workspace | LaunchNumber | TickLength => B64,
        }
    }
}

/// Those that a kernel has asked for so far.
pub struct ImplicitArgs {
    /// The offset of the first among the parameters.
    pub start: u32,
    pub list: Vec<ImplicitArg>,
}

impl ImplicitArgs {
    pub fn after(parameter_bytes: u32) -> ImplicitArgs {
        ImplicitArgs { start: parameter_bytes.next_multiple_of(ImplicitArg::BYTES), list: Vec::new() }
    }

    pub fn end(&self) -> u32 {
        self.offset(self.list.len())
    }

    fn offset(&self, index: usize) -> u32 {
        self.start + ImplicitArg::BYTES * index as u32
    }

    /// Reads the argument, which is added to the list if it is new.
    pub fn get(&mut self, b: &mut Builder, arg: ImplicitArg) -> Value {
        let index = self.list.iter().position(|&known| known == arg).unwrap_or_else(|| {
            self.list.push(arg);
            self.list.len() - 1
        });
        b.value(Op::Parameter(self.offset(index)), &[], arg.ty())
    }

    /// Leaves only the special values that the hardware itself gives a thread. [`Intrinsic::GlobalTimer`] stays, but
    /// now counts the GPU's ticks.
    pub fn replace_launch_values(&mut self, function: &mut Function, shape: BlockShape) {
        // This comes first, since it reads the block's size.
        replace_warp_and_lane(function);
        let known_size = |axis: Axis| match shape {
            BlockShape::Exact(block) => Some(block[axis as usize]),
            BlockShape::Linear => (axis != Axis::X).then_some(1),
            BlockShape::Any => None,
        };
        function.rewrite(|b, inst| {
            let value = match inst.op {
                Op::Special(Special::ThreadIndex(axis)) if known_size(axis) == Some(1) => b.word(0),
                Op::Special(Special::BlockSize(axis)) => match known_size(axis) {
                    Some(size) => b.word(size),
                    None => self.get(b, ImplicitArg::BlockSize(axis)),
                },
                Op::Special(Special::GridSize(axis)) => self.get(b, ImplicitArg::GridSize(axis)),
                Op::Special(Special::DynamicSharedBytes) => self.get(b, ImplicitArg::DynamicSharedBytes),
                Op::Special(Special::LocalBytes) => b.word(b.function.frame_bytes),
                Op::GlobalAddress(index) => self.get(b, ImplicitArg::Global(index)),
                Op::Intrinsic(Intrinsic::GridWorkspace) => self.get(b, ImplicitArg::Workspace),
                Op::Intrinsic(Intrinsic::LaunchNumber) => self.get(b, ImplicitArg::LaunchNumber),
                Op::Intrinsic(Intrinsic::Multiprocessors) => self.get(b, ImplicitArg::Multiprocessors),
                Op::Intrinsic(Intrinsic::GlobalTimer) => {
                    let ticks = b.value(inst.op, &[], B64);
                    let tick_length = self.get(b, ImplicitArg::TickLength);
                    let scaled = b.mul(ticks, tick_length);
                    b.shr_u_imm(scaled, TICK_FRACTION_BITS.into())
                }
                _ => return None,
            };
            Some(smallvec![value])
        });
    }
}

fn replace_warp_and_lane(function: &mut Function) {
    function.rewrite(|b, inst| match inst.op {
        Op::Special(Special::Warp) => {
            let thread = b.thread_in_block();
            Some(smallvec![b.shr_u_imm(thread, LANES.ilog2().into())])
        }
        Op::Special(Special::Lane) => {
            let lane_in_wave = b.wave(Wave::Lane, &[], B32);
            Some(smallvec![b.and_imm(lane_in_wave, LANES as u64 - 1)])
        }
        _ => None,
    });
}
