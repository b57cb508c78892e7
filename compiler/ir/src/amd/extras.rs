//! What a launch tells a kernel beyond the program's parameters. It follows them, so the code needs none of HIP's hidden
//! arguments and holds no address.

use smallvec::smallvec;

use super::{TICK_FRACTION_BITS, Wave};
use crate::Type::{B32, B64};
use crate::{Axis, BlockShape, Builder, Function, Intrinsic, LANES, Op, Special, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    BlockSize(Axis),
    GridSize(Axis),
    DynamicSharedBytes,
    /// The offset in shared memory of [`BARRIER_STATE_BYTES`](super::BARRIER_STATE_BYTES) that are not the program's.
    BarrierState,
    /// The kernel's number, by which the [alarm](super::mailbox) names it. It is below 2^24.
    KernelNumber,
    /// The address of the module's variable with this index.
    Global(u32),
    Mailbox,
    Alarm,
    /// See [`Intrinsic::GridWorkspace`].
    Workspace,
    LaunchNumber,
    /// In nanoseconds, with [`TICK_FRACTION_BITS`].
    TickLength,
}

pub struct Extras {
    pub start: u32,
    pub list: Vec<Extra>,
}

impl Extras {
    pub fn after(parameter_bytes: u32) -> Extras {
        Extras { start: parameter_bytes.next_multiple_of(8), list: Vec::new() }
    }

    pub fn end(&self) -> u32 {
        self.start + 8 * self.list.len() as u32
    }

    pub fn get(&mut self, b: &mut Builder, extra: Extra) -> Value {
        use Extra::*;
        let index = self.list.iter().position(|&known| known == extra).unwrap_or_else(|| {
            self.list.push(extra);
            self.list.len() - 1
        });
        let is_wide = matches!(extra, Global(_) | Mailbox | Alarm | Workspace | LaunchNumber | TickLength);
        b.value(Op::Parameter(self.start + 8 * index as u32), &[], if is_wide { B64 } else { B32 })
    }

    /// Leaves only the values that the hardware itself gives a thread.
    pub fn replace_launch_values(&mut self, function: &mut Function, shape: BlockShape) {
        function.rewrite(|b, inst| {
            let value = match inst.op {
                Op::Special(Special::Warp) => {
                    let thread = b.thread_number();
                    b.shr_u_imm(thread, LANES.ilog2().into())
                }
                Op::Special(Special::Lane) => {
                    let lane = b.wave(Wave::Lane, &[], B32);
                    b.and_imm(lane, LANES as u64 - 1)
                }
                _ => return None,
            };
            Some(smallvec![value])
        });
        let side = |axis: Axis| match shape {
            BlockShape::Exact(block) => Some(block[axis as usize]),
            BlockShape::Linear => (axis != Axis::X).then_some(1),
            BlockShape::Any => None,
        };
        function.rewrite(|b, inst| {
            let value = match inst.op {
                Op::Special(Special::ThreadIndex(axis)) if side(axis) == Some(1) => b.word(0),
                Op::Special(Special::BlockSize(axis)) => match side(axis) {
                    Some(side) => b.word(side),
                    None => self.get(b, Extra::BlockSize(axis)),
                },
                Op::Special(Special::GridSize(axis)) => self.get(b, Extra::GridSize(axis)),
                Op::Special(Special::DynamicSharedBytes) => self.get(b, Extra::DynamicSharedBytes),
                Op::Special(Special::LocalBytes) => b.word(b.function.frame_bytes),
                Op::GlobalAddress(index) => self.get(b, Extra::Global(index)),
                Op::Intrinsic(Intrinsic::GridWorkspace) => self.get(b, Extra::Workspace),
                Op::Intrinsic(Intrinsic::LaunchNumber) => self.get(b, Extra::LaunchNumber),
                Op::Intrinsic(Intrinsic::GlobalTimer) => {
                    let (ticks, length) = (b.value(inst.op, &[], B64), self.get(b, Extra::TickLength));
                    let scaled = b.mul(ticks, length);
                    b.shr_u_imm(scaled, TICK_FRACTION_BITS.into())
                }
                _ => return None,
            };
            Some(smallvec![value])
        });
    }
}
