//! Wave operations in terms that the interpreter knows, which has only warps.
//!
//! In a wave of 64, odd warps are the upper half. The other half reads as noise that differs from warp to warp, so code
//! that looks there goes wrong.

use smallvec::smallvec;
use understudy_ir::Type::{B32, B64};
use understudy_ir::amd::Wave;
use understudy_ir::{
    Atomic, Barrier, BasicBlock, Binary, Builder, Compare, Function, Intrinsic, LANES, Op, Order, Space, Special,
};
use understudy_ir::{Terminator, Value, Values, WarpOp};

/// The stand-in's constant clock runs at 100 MHz.
const NANOSECONDS_PER_TICK: u64 = 10;
/// Spreads a warp's number over all bits of a word.
const NOISE_FACTOR: u64 = 0x9e37_79b1;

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
            Op::Intrinsic(intrinsic) => matches!(intrinsic, Intrinsic::Wave(_) | Intrinsic::GlobalTimer),
            op => {
                let access = op.effects().access();
                access.is_none_or(|access| access.order <= Order::Relaxed && access.space != Space::WarpLocal)
            }
        };
        assert!(is_native, "AMD's lowering left `{}`", inst.op);
    }
    assert!(function.blocks.values().all(|block| !matches!(block.terminator, Terminator::Trap(_))));
    assert_no_code_follows_scheduler_loop(function);
}

/// Hardware runs what leads out of a loop only after all lanes have left, while the interpreter would get to it sooner.
fn assert_no_code_follows_scheduler_loop(function: &Function) {
    let reconverge = Op::Intrinsic(Intrinsic::Wave(Wave::Reconverge));
    let reconverges = |block| function.instructions(block).any(|inst| inst.op == reconverge);
    if function.order().into_iter().any(reconverges) {
        let is_after_loop = |&block: &BasicBlock| !function.order_from(block).into_iter().any(reconverges);
        let after_loop: Vec<BasicBlock> = function.order().into_iter().filter(is_after_loop).collect();
        assert!(after_loop.len() <= 1 && after_loop.iter().all(|&block| function[block].insts.is_empty()));
    }
}

fn operation(b: &mut Builder, op: Wave, args: &[Value], wave_lanes: u32) -> Values {
    let active = b.value(Op::ActiveMask, &[], B32);
    let warp = b.special(Special::Warp);
    let first_thread = b.shl_imm(warp, LANES.ilog2().into());
    let start_in_wave = b.and_imm(first_thread, u64::from(wave_lanes - 1));
    let seed = b.add_imm(warp, 1);
    let noise = b.mul_imm(seed, NOISE_FACTOR);
    let ballot = |b: &mut Builder, predicate| b.value(Op::Warp(WarpOp::Ballot), &[active, predicate], B32);
    let result = match op {
        Wave::Lane => {
            let lane = b.special(Special::Lane);
            b.or(start_in_wave, lane)
        }
        Wave::Ballot => {
            let own = ballot(b, args[0]);
            let is_upper_half = b.compare_imm(Compare::Ne, start_in_wave, 0);
            let other = if wave_lanes == LANES as u32 { b.constant(B32, 0) } else { noise };
            let halves = [b.select(is_upper_half, other, own), b.select(is_upper_half, own, other)];
            b.pack(&halves, B64)
        }
        Wave::All => {
            let own = ballot(b, args[0]);
            b.compare(Compare::Eq, own, active)
        }
        Wave::Permute => {
            let value = b.value(Op::Warp(WarpOp::Shuffle), &[active, args[1], args[0]], B32);
            let start_of_source = b.and_imm(args[0], !(LANES as u64 - 1));
            let is_own_half = b.compare(Compare::Eq, start_of_source, start_in_wave);
            b.select(is_own_half, value, noise)
        }
        Wave::Sync => return b.emit(Op::Warp(WarpOp::Sync), &[active], &[]),
        Wave::Reconverge => {
            let all_lanes = b.constant(B32, u64::MAX);
            return b.emit(Op::Warp(WarpOp::Sync), &[all_lanes], &[]);
        }
    };
    smallvec![result]
}
