//! Wave operations in terms that the interpreter knows, which has only warps.
//!
//! In a wave of 64, odd warps are the upper half. The other half is played by rubbish that differs from warp to warp, so
//! code that looks there goes wrong.

use smallvec::smallvec;
use understudy_ir::Type::{B32, B64};
use understudy_ir::amd::Wave;
use understudy_ir::{
    Atomic, Barrier, BasicBlock, Binary, Builder, Compare, Function, Intrinsic, Op, Order, Space, Special,
};
use understudy_ir::{Terminator, Value, Values, WarpOp};

/// The stand-in's constant clock runs at 100 MHz.
const NANOSECONDS_PER_TICK: u64 = 10;
const RUBBISH: u64 = 0x9e37_79b1;

pub fn model(function: &mut Function, wave_lanes: u32) {
    assert_is_lowered(function);
    function.rewrite(|b, inst| match inst.op {
        Op::Intrinsic(Intrinsic::Wave(op)) => Some(operation(b, op, &inst.args, wave_lanes)),
        Op::Intrinsic(Intrinsic::GlobalTimer) => {
            let now = b.value(inst.op, &[], B64);
            Some(smallvec![b.binary_imm(Binary::DivU, now, NANOSECONDS_PER_TICK)])
        }
        _ => None,
    });
}

/// The interpreter could do more than AMD's hardware, and must not hide that something was left to it.
fn assert_is_lowered(function: &Function) {
    for inst in function.all_instructions() {
        let is_native = match inst.op {
            Op::Warp(_) | Op::ActiveMask | Op::GlobalAddress(_) => false,
            Op::Atomic(Atomic::AddFloat | Atomic::AddFloatFlush, _) => false,
            Op::Barrier(kind) => kind == Barrier::Sync && function.as_constant(inst.args[1]) == Some(0),
            Op::Intrinsic(routine) => matches!(routine, Intrinsic::Wave(_) | Intrinsic::GlobalTimer),
            op => op.access().is_none_or(|access| access.order <= Order::Relaxed && access.space != Space::WarpLocal),
        };
        assert!(is_native, "AMD's lowering left `{}`", inst.op);
    }
    assert!(function.blocks.values().all(|block| !matches!(block.terminator, Terminator::Trap(_))));
    // Hardware runs what leads out of a loop only after all lanes have left, while the interpreter would get to it.
    let gathers =
        |block| function.instructions(block).any(|inst| inst.op == Op::Intrinsic(Intrinsic::Wave(Wave::Gather)));
    if function.order().into_iter().any(gathers) {
        let is_outside = |&block: &BasicBlock| !function.order_from(block).into_iter().any(gathers);
        let outside: Vec<BasicBlock> = function.order().into_iter().filter(is_outside).collect();
        assert!(matches!(outside[..], [] | [_]) && outside.iter().all(|&block| function[block].insts.is_empty()));
    }
}

fn operation(b: &mut Builder, op: Wave, args: &[Value], wave_lanes: u32) -> Values {
    let (running, warp) = (b.value(Op::ActiveMask, &[], B32), b.special(Special::Warp));
    let first = b.shl_imm(warp, 5);
    let half = b.and_imm(first, u64::from(wave_lanes - 1));
    let seed = b.add_imm(warp, 1);
    let rubbish = b.mul_imm(seed, RUBBISH);
    let ballot = |b: &mut Builder, predicate| b.value(Op::Warp(WarpOp::Ballot), &[running, predicate], B32);
    smallvec![match op {
        Wave::Lane => {
            let lane = b.special(Special::Lane);
            b.or(half, lane)
        }
        Wave::Ballot => {
            let (own, is_upper) = (ballot(b, args[0]), b.compare_imm(Compare::Ne, half, 0));
            let other = b.mul_imm(rubbish, (wave_lanes == 64).into());
            let halves = [b.select(is_upper, other, own), b.select(is_upper, own, other)];
            b.pack(&halves, B64)
        }
        Wave::All => {
            let own = ballot(b, args[0]);
            b.compare(Compare::Eq, own, running)
        }
        Wave::Permute => {
            let (value, wanted) =
                (b.value(Op::Warp(WarpOp::Shuffle), &[running, args[1], args[0]], B32), b.and_imm(args[0], !31));
            let is_own = b.compare(Compare::Eq, wanted, half);
            b.select(is_own, value, rubbish)
        }
        Wave::Sync | Wave::Gather => {
            let lanes = if op == Wave::Sync { running } else { b.constant(B32, u64::MAX) };
            return b.emit(Op::Warp(WarpOp::Sync), &[lanes], &[]);
        }
    }]
}
