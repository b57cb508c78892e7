//! Narrowing: computes in 16 bits what starts from bytes, cannot outgrow 16 bits, and is then truncated again.
//!
//! C promotes all such arithmetic to 32 bits, which halves the lanes in a vector. A range analysis gives each value that
//! fits a copy of 16 bits, and a truncation takes the copy. Whichever of the two is left unused is dead code.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::{Binary, Builder, Convert, Function, Op, Type, Value};

const MAX_NARROW: u64 = Type::B16.ones();

/// The 16-bit copy of a value.
#[derive(Clone, Copy)]
struct Narrowed {
    value: Value,
    /// The largest that it can be.
    max: u64,
}

type NarrowedValues = FxHashMap<Value, Narrowed>;

pub fn run(function: &mut Function) {
    let mut narrowed = NarrowedValues::default();
    function.rewrite(|builder, inst| {
        let result = *inst.results.first()?;
        let ty = builder.ty(result);
        let copy = match (inst.op, &inst.args[..], ty) {
            (Op::Convert(Convert::Truncate), [wide], _) => {
                return narrowed.get(wide).map(|copy| smallvec![builder.resize(copy.value, ty)]);
            }
            (Op::Convert(Convert::ZeroExtend), &[from], Type::B16 | Type::B32) => {
                narrow_extension(builder, &narrowed, from)
            }
            (Op::Binary(op), &[a, b], Type::B32) => narrow_binary(builder, &narrowed, op, a, b),
            _ => None,
        };
        if let Some(copy) = copy {
            narrowed.insert(result, copy);
        }
        None
    });
}

fn narrow_extension(builder: &mut Builder, narrowed: &NarrowedValues, from: Value) -> Option<Narrowed> {
    if let Some(&copy) = narrowed.get(&from) {
        return Some(copy);
    }
    (builder.ty(from) == Type::B8).then(|| Narrowed { value: builder.resize(from, Type::B16), max: Type::B8.ones() })
}

fn narrow_operand(builder: &mut Builder, narrowed: &NarrowedValues, value: Value) -> Option<Narrowed> {
    match builder.as_constant(value) {
        Some(bits @ ..=MAX_NARROW) => Some(Narrowed { value: builder.constant(Type::B16, bits), max: bits }),
        _ => narrowed.get(&value).copied(),
    }
}

fn narrow_binary(builder: &mut Builder, narrowed: &NarrowedValues, op: Binary, a: Value, b: Value) -> Option<Narrowed> {
    if !narrowed.contains_key(&a) && !narrowed.contains_key(&b) {
        return None;
    }
    let shift_count = builder.as_constant(b);
    let a = narrow_operand(builder, narrowed, a)?;
    let b = narrow_operand(builder, narrowed, b)?;
    // Both are non-negative, so a signed operation is the unsigned one.
    let (op, max) = match (op, shift_count) {
        (Binary::Add, _) => (op, a.max + b.max),
        (Binary::Mul, _) => (op, a.max * b.max),
        (Binary::And, _) => (op, a.max.min(b.max)),
        (Binary::Or | Binary::Xor, _) => (op, (a.max.max(b.max) + 1).next_power_of_two() - 1),
        (Binary::MinS | Binary::MinU, _) => (Binary::MinU, a.max.min(b.max)),
        (Binary::MaxS | Binary::MaxU, _) => (Binary::MaxU, a.max.max(b.max)),
        (Binary::Shl, Some(count @ ..16)) => (op, a.max << count),
        (Binary::ShrS | Binary::ShrU, Some(count @ ..16)) => (Binary::ShrU, a.max >> count),
        (Binary::ShrS | Binary::ShrU, Some(..32)) => {
            return Some(Narrowed { value: builder.constant(Type::B16, 0), max: 0 });
        }
        _ => return None,
    };
    (max <= MAX_NARROW).then(|| Narrowed { value: builder.binary(op, a.value, b.value), max })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::simplify;
    use crate::{Access, Space, Terminator};

    /// The type in which `byte * factor >> 8` is computed.
    fn type_of_product(factor: u64) -> Type {
        let mut function = Function::new("scale", &[Type::B64], &[]);
        let address = function.params()[0];
        let global = Access::weak(Space::Global);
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
