//! `mma` and `wmma.mma`. The product is a intrinsic, except for `f64` with directed rounding, which is a chain of `fma`.

use super::{ELEMENTS, MAJORS, is_wmma_shape, register_type, shape, wmma_registers};
use crate::lower::operand::immediate;
use crate::lower::{Context, Result, Row, Ty, invalid, unsupported, width};
use crate::matrix::{Element, Form, Fragment, Major, MmaShape, Sum};
use crate::{Float, FloatMode, Intrinsic, Op, Rounding, Value, Values};

pub(super) const ROWS: &[Row] = &[
    Row::effect("mma", mma).note("The shapes and types up to compute capability 9.0, dense and sparse"),
    Row::effect("wmma.mma", wmma),
];

fn mma(cx: &mut Context) -> Result<()> {
    let shape @ [m, n, k] = shape(cx)?;
    let majors = [cx.required(MAJORS)?, cx.required(MAJORS)?];
    let elements = [(); 4].map(|()| cx.choice(ELEMENTS));
    let [Some(d), Some(a), Some(b), Some(c)] = elements else { return Err(invalid("it needs four known types")) };
    let mut extra = None;
    let form = if cx.flag("sp") || cx.flag("sp::ordered_metadata") {
        let [matrices @ .., indices, selector] = cx.operands else { return Err(invalid("it takes 6 operands")) };
        cx.operands = matrices;
        extra = Some(cx.read(indices, Ty::B32)?);
        Form::Sparse { selector: (immediate(selector)? & 3) as u8 }
    } else if (shape, a) == ([8, 8, 4], Element::F16) {
        Form::Quads { a: majors[0], b: majors[1] }
    } else {
        Form::Mma
    };
    let depth = usize::from(k) * a.bits();
    let exists = match form {
        Form::Quads { .. } => true,
        _ if majors != [Major::Row, Major::Column] || n != 8 => false,
        Form::Sparse { .. } => m == 16 && matches!(depth, 256 | 512) && !matches!(a, Element::B1 | Element::F64),
        _ if a == Element::F64 => matches!((m, k), (8, 4) | (16, 4 | 8 | 16)),
        _ => matches!((m, depth), (16, 128 | 256)) || (m, depth, c) == (8, 128, Element::S32),
    };
    if !exists {
        return Err(invalid("it has no such shape and layout for its types"));
    }
    let product = MmaShape { m, n, k, elements: [d, a, b, c], form, sum: sum(cx, a)? };
    multiply(cx, product, Fragment::registers, extra)
}

fn wmma(cx: &mut Context) -> Result<()> {
    let shape @ [m, n, k] = shape(cx)?;
    // The layouts say how the fragments were loaded, which leaves no trace in them.
    cx.required(MAJORS).and_then(|_| cx.required(MAJORS))?;
    let elements = match [(); 4].map(|()| cx.choice(ELEMENTS)) {
        [Some(d), Some(c), None, None] => [d, Element::F16, Element::F16, c],
        [Some(d), Some(a), Some(b), Some(c)] => [d, a, b, c],
        _ => return Err(invalid("it needs two or four types")),
    };
    if !is_wmma_shape(shape, elements[1]) {
        return Err(invalid("it has no such shape for its types"));
    }
    let product = MmaShape { m, n, k, elements, form: Form::Wmma, sum: sum(cx, elements[1])? };
    multiply(cx, product, wmma_registers, None)
}

fn sum(cx: &mut Context, input: Element) -> Result<Sum> {
    use Element::*;
    match input {
        B1 => cx.required(&[("popc", ())]).and_then(|()| cx.required(&[("xor", Sum::Xor), ("and", Sum::Plain)])),
        S8 | U8 | S4 | U4 if cx.flag("satfinite") => Ok(Sum::Saturating),
        _ => Ok(Sum::Plain),
    }
}

fn check_types([d, a, b, c]: [Element; 4]) -> Result<()> {
    use Element::*;
    let (inputs, sums): (&[Element], &[Element]) = match a {
        F16 => (&[F16], &[F16, F32]),
        BF16 | TF32 => (&[a], &[F32]),
        E4M3 | E5M2 => (&[E4M3, E5M2], &[F16, F32]),
        F64 => (&[F64], &[F64]),
        S8 | U8 => (&[S8, U8], &[S32]),
        S4 | U4 => (&[S4, U4], &[S32]),
        B1 => (&[B1], &[S32]),
        F32 | S32 => (&[], &[]),
    };
    if inputs.contains(&b) && sums.contains(&c) && sums.contains(&d) {
        Ok(())
    } else {
        Err(invalid("its types do not go together"))
    }
}

/// `named` says how many registers an operand lists.
fn multiply(cx: &mut Context, product: MmaShape, named: fn(Fragment) -> usize, extra: Option<Value>) -> Result<()> {
    check_types(product.elements)?;
    if let Some(kind) = cx.take(|name| name.strip_prefix("kind::")) {
        return Err(unsupported(format!("`mma.kind::{kind}`")));
    }
    let (operands, fragments) = (cx.operands::<4>()?, product.fragments());
    let mut inputs = Vec::new();
    for (operand, &fragment) in operands.iter().zip(&fragments).skip(1) {
        let mut registers = cx.read_vector(operand, register_type(fragment), named(fragment))?;
        registers.truncate(fragment.registers());
        inputs.push(registers);
    }
    let d = fragments[0];
    let roundings = [("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];
    let rounding = if d.element == Element::F64 { cx.choice(&roundings) } else { None };
    let results = if let Some(rounding) = rounding.filter(|&rounding| rounding != Rounding::Nearest) {
        multiply_doubles(cx, product, &inputs, FloatMode { rounding, ..FloatMode::PLAIN })
    } else {
        let args: Values = inputs.into_iter().flatten().chain(extra).collect();
        cx.emit(Op::Intrinsic(Intrinsic::Mma(product)), &args, &vec![width(register_type(d)); d.registers()])
    };
    cx.write_vector(&operands[0], register_type(d), &results)
}

fn multiply_doubles(cx: &mut Context, product: MmaShape, inputs: &[Values], mode: FloatMode) -> Values {
    let (group, place) = cx.group_and_place();
    // The lanes that hold this lane's row of A, and the first of its two columns of B.
    let (row_lanes, column_lanes) = (cx.mul_imm(group, 4), cx.mul_imm(place, 8));
    let halves = usize::from(product.m) / 8;
    let mut sums = inputs[2].clone();
    for k in 0..usize::from(product.k) {
        for (index, sum) in sums.iter_mut().enumerate() {
            let lanes = [cx.add_imm(row_lanes, k as u64 % 4), cx.add_imm(column_lanes, (index % 2 * 4 + k % 4) as u64)];
            let a = cx.fetch(inputs[0][k / 4 * halves + index / 2], lanes[0]);
            let b = cx.fetch(inputs[1][k / 4], lanes[1]);
            *sum = cx.float_in(Float::Fma, mode, &[a, b, *sum]);
        }
    }
    sums
}
