//! Computes in 16 bits what starts from bytes, cannot outgrow 16 bits, and is then cut down again.
//!
//! C widens all such arithmetic to 32 bits, which halves the lanes in a vector. Each small value gets a twin of 16 bits, and
//! a truncation takes the twin. Whichever of the two is left unused is dead code.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::{Binary, Builder, Convert, Function, Instruction, Op, Type, Value};

const MOST: u64 = 0xffff;

#[derive(Clone, Copy)]
struct Small {
    twin: Value,
    most: u64,
}

type Known = FxHashMap<Value, Small>;

pub fn run(function: &mut Function) {
    let mut known = Known::default();
    function.rewrite(|builder, inst| {
        let result = *inst.results.first()?;
        let ty = builder.ty(result);
        if inst.op == Op::Convert(Convert::Truncate) && ty >= Type::B8 {
            return known.get(&inst.args[0]).map(|small| smallvec![builder.resize(small.twin, ty)]);
        }
        if matches!(ty, Type::B16 | Type::B32) {
            let small = small(builder, &known, inst, ty);
            known.extend(small.map(|small| (result, small)));
        }
        None
    });
}

fn small(builder: &mut Builder, known: &Known, inst: &Instruction, ty: Type) -> Option<Small> {
    match (inst.op, &inst.args[..]) {
        (Op::Convert(Convert::ZeroExtend), &[from]) => known.get(&from).copied().or_else(|| {
            (builder.ty(from) == Type::B8).then(|| Small { twin: builder.resize(from, Type::B16), most: 0xff })
        }),
        (Op::Binary(op), &[a, b]) if ty == Type::B32 && [a, b].iter().any(|arg| known.contains_key(arg)) => {
            let count = builder.as_constant(b);
            let mut operand = |value| {
                let constant = builder.as_constant(value).filter(|&bits| bits <= MOST);
                constant
                    .map(|most| Small { twin: builder.constant(Type::B16, most), most })
                    .or(known.get(&value).copied())
            };
            let (a, b) = (operand(a)?, operand(b)?);
            let (op, most) = match (op, count) {
                (Binary::Add, _) => (op, a.most + b.most),
                (Binary::Mul, _) => (op, a.most * b.most),
                (Binary::And, _) => (op, a.most.min(b.most)),
                (Binary::Or | Binary::Xor, _) => (op, (a.most.max(b.most) + 1).next_power_of_two() - 1),
                (Binary::MinS | Binary::MinU, _) => (Binary::MinU, a.most.min(b.most)),
                (Binary::MaxS | Binary::MaxU, _) => (Binary::MaxU, a.most.max(b.most)),
                (Binary::Shl, Some(count @ ..16)) => (op, a.most << count),
                (Binary::ShrS | Binary::ShrU, Some(count @ ..16)) => (Binary::ShrU, a.most >> count),
                (Binary::ShrS | Binary::ShrU, Some(..32)) => {
                    return Some(Small { twin: builder.constant(Type::B16, 0), most: 0 });
                }
                _ => return None,
            };
            (most <= MOST).then(|| Small { twin: builder.binary(op, a.twin, b.twin), most })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::simplify;
    use crate::{Access, Space, Terminator};

    /// The type in which `byte * factor >> 8` is computed.
    fn type_of_product(factor: u64) -> Type {
        let mut function = Function::new("scale", &[Type::B64], &[]);
        let (address, global) = (function.params()[0], Access::weak(Space::Global));
        let mut builder = Builder::new(&mut function, Function::ENTRY);
        let byte = builder.load(global, address, Type::B8);
        let wide = builder.resize(byte, Type::B32);
        let product = builder.mul_imm(wide, factor);
        let high = builder.shr_s_imm(product, 8);
        let result = builder.resize(high, Type::B8);
        builder.store(global, address, &[result]);
        builder.terminate(Terminator::Exit);
        run(&mut function);
        simplify::run(&mut function);
        let product = function.all_instructions().find(|inst| inst.op == Op::Binary(Binary::Mul)).unwrap();
        function.ty(product.results[0])
    }

    #[test]
    fn only_what_fits_is_narrowed() {
        assert_eq!([257, 258].map(type_of_product), [Type::B16, Type::B32]);
    }
}
