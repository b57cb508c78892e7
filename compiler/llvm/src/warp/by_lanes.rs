//! An access whose addresses follow no pattern, as a short loop over the active lanes.
//!
//! That is as quick as a hardware gather on most CPUs, serves stores and shared atomics too, and is little code.

use inkwell::IntPredicate;
use understudy_ir::{Atomic, Binary, Compare, Instruction, Op, Order, Space, Trap, Type};

use super::Warp;
use crate::code::Val;
use crate::runtime::Heat;

/// The integer operation that an atomic applies.
fn integer_operation(op: Atomic) -> Option<Binary> {
    Some(match op {
        Atomic::Add => Binary::Add,
        Atomic::And => Binary::And,
        Atomic::Or => Binary::Or,
        Atomic::Xor => Binary::Xor,
        Atomic::MinS => Binary::MinS,
        Atomic::MinU => Binary::MinU,
        Atomic::MaxS => Binary::MaxS,
        Atomic::MaxU => Binary::MaxU,
        _ => return None,
    })
}

/// Whether [`Warp::by_lanes`] can do this atomic in shared memory, where it needs no locking.
pub fn can_update(op: Atomic) -> bool {
    integer_operation(op).is_some() || matches!(op, Atomic::Swap | Atomic::CompareSwap)
}

impl<'c> Warp<'_, 'c> {
    pub(super) fn by_lanes(&self, inst: &Instruction) -> Vec<Val<'c>> {
        let (code, runtime, function) = (self.code, self.runtime, self.function);
        if code.is_compact {
            return self.by_runtime(inst, Heat::Hot);
        }
        let access = inst.op.access().expect("it is an access");
        let ty = function.ty(*inst.results.first().unwrap_or(&inst.args[inst.args.len() - 1]));
        let size = i64::from(ty.bytes());
        let bytes = size * if inst.results.is_empty() { inst.args.len() - 1 } else { inst.results.len() } as i64;
        self.pass_arguments(inst);
        let rest = code.variable(self.mask.get_type());
        code.store(self.mask, rest, 4, false);
        let (head, fault) = (code.label(), code.label());
        code.jump(head);

        // The runtime tries the same access, and words its fault.
        code.at(fault);
        runtime.execute(inst.site, self.mask, Heat::Cold);
        runtime.trap(Trap::Instruction, self.mask);

        code.at(head);
        let lanes = code.load(self.mask.get_type(), rest, 4, false);
        let lane = code.zero_extend(code.apply("llvm.cttz", &[lanes, code.int(Type::B1, 1)]), Type::B64);
        let element = |row: usize, ty: Type| code.add(runtime.row(row), code.mul(lane, code.i64(ty.bytes().into())));
        let arg = |row: usize| {
            let ty = function.ty(inst.args[row]);
            code.load(code.int_type(ty), element(row, ty), ty.bytes(), false)
        };
        let mut address = code.zero_extend(arg(0), Type::B64);
        if bytes > 1 {
            code.expect(code.is(code.and(address, code.i64(bytes - 1)), IntPredicate::EQ, 0), fault);
        }
        let window = match access.space {
            Space::Local => Some((code.add(self.local_base(), code.mul(lane, self.local_bytes())), self.local_bytes())),
            space => self.window(space).map(|window| (window.start, window.bytes)),
        };
        if let Some((start, limit)) = window {
            code.expect(code.compare(IntPredicate::SLE, address, code.add_imm(limit, -bytes)), fault);
            address = code.add(start, address);
        }

        let volatile = window.is_none() && access.order != Order::Weak;
        let at = |index: usize| code.add_imm(address, index as i64 * size);
        let store = |index: usize, value: Val<'c>| code.store(value, at(index), ty.bytes(), volatile);
        let old: Vec<Val> = (0..inst.results.len())
            .map(|index| code.load(code.int_type(ty), at(index), ty.bytes(), volatile))
            .collect();
        match inst.op {
            Op::Atomic(Atomic::CompareSwap, _) => {
                let is_expected = code.operation(Op::Compare(Compare::Eq), ty, Type::B1, &[old[0], arg(1)]);
                store(0, code.select(is_expected, arg(2), old[0]));
            }
            Op::Atomic(op, _) => {
                store(0, integer_operation(op).map_or(arg(1), |op| code.integer(op, ty, old[0], arg(1))))
            }
            _ => (1..inst.args.len()).for_each(|row| store(row - 1, arg(row))),
        }
        (inst.args.len()..).zip(old).for_each(|(row, value)| code.store(value, element(row, ty), ty.bytes(), false));

        let lanes = code.and(lanes, code.add_imm(lanes, -1));
        code.store(lanes, rest, 4, false);
        code.go_on_if(code.is(lanes, IntPredicate::EQ, 0), head);
        self.take_results(inst)
    }
}
