//! `mma` and `wmma.mma`. Each is one intrinsic, except for `f64` with directed rounding, which is a chain of `fma`.

use super::fragments::{
    ELEMENTS, LAYOUTS, group_and_index, is_wmma_shape, register_type, shuffle, take_shape, wmma_register_count,
};
use crate::lower::context::LoweringContext;
use crate::lower::context::operand::immediate;
use crate::lower::error::{Result, unexpected, unsupported};
use crate::lower::instructions::arithmetic::ROUNDINGS;
use crate::lower::instructions::definition::{InstructionDef, effectful};
use crate::lower::types::{PtxType, ir_type};
use crate::matrix::{Accumulation, Element, Fragment, GROUP_LANES, MatrixLayout, MmaForm, MmaShape, TILE_LINES};
use crate::{Float, FloatMode, Intrinsic, Op, Rounding, Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("mma", mma).note("The shapes and types up to compute capability 9.0, dense and sparse"),
    effectful("wmma.mma", wmma),
];

/// Takes up to four element types.
fn take_elements(cx: &mut LoweringContext) -> [Option<Element>; 4] {
    std::array::from_fn(|_| cx.take_choice(ELEMENTS))
}

fn mma(cx: &mut LoweringContext) -> Result<()> {
    let [m, n, k] = take_shape(cx)?;
    let a_layout = cx.require_choice(LAYOUTS)?;
    let b_layout = cx.require_choice(LAYOUTS)?;
    let [Some(d), Some(a), Some(b), Some(c)] = take_elements(cx) else {
        return Err(unexpected("it needs four known types"));
    };
    let mut sparsity_metadata = None;
    let form = if cx.take_flag("sp") || cx.take_flag("sp::ordered_metadata") {
        let [matrices @ .., metadata, selector] = cx.operands else { return Err(unexpected("it takes 6 operands")) };
        cx.operands = matrices;
        sparsity_metadata = Some(cx.read(metadata, PtxType::B32)?);
        MmaForm::Sparse { selector: (immediate(selector)? % GROUP_LANES as u64) as u8 }
    } else if [m, n, k] == [8, 8, 4] && a == Element::F16 {
        MmaForm::QuadPairs { a: a_layout, b: b_layout }
    } else {
        MmaForm::Mma
    };

    // For every type but `f64`, the manual's shapes are those in which a row of A has certain sizes.
    let row_bits = usize::from(k) * a.bits();
    let exists = match form {
        MmaForm::QuadPairs { .. } => true,
        _ if a_layout != MatrixLayout::Row || b_layout != MatrixLayout::Column || n != 8 => false,
        MmaForm::Sparse { .. } => m == 16 && matches!(row_bits, 256 | 512) && !matches!(a, Element::B1 | Element::F64),
        _ if a == Element::F64 => matches!((m, k), (8, 4) | (16, 4 | 8 | 16)),
        _ => matches!((m, row_bits, c), (16, 128 | 256, _) | (8, 128, Element::S32)),
    };
    if !exists {
        return Err(unexpected("it has no such shape and layout for its types"));
    }
    let shape = MmaShape { m, n, k, elements: [d, a, b, c], form, accumulation: take_accumulation(cx, a)? };
    multiply_accumulate(cx, shape, Fragment::registers, sparsity_metadata)
}

fn wmma(cx: &mut LoweringContext) -> Result<()> {
    let [m, n, k] = take_shape(cx)?;
    // The layouts say how A and B were loaded, which leaves no trace in their fragments.
    cx.require_choice(LAYOUTS)?;
    cx.require_choice(LAYOUTS)?;
    let elements @ [_, a, _, _] = match take_elements(cx) {
        [Some(d), Some(c), None, None] => [d, Element::F16, Element::F16, c],
        [Some(d), Some(a), Some(b), Some(c)] => [d, a, b, c],
        _ => return Err(unexpected("it needs two or four types")),
    };
    if !is_wmma_shape([m, n, k], a) {
        return Err(unexpected("it has no such shape for its types"));
    }
    let shape = MmaShape { m, n, k, elements, form: MmaForm::Wmma, accumulation: take_accumulation(cx, a)? };
    multiply_accumulate(cx, shape, wmma_register_count, None)
}

fn take_accumulation(cx: &mut LoweringContext, input: Element) -> Result<Accumulation> {
    use Element::*;
    match input {
        B1 => {
            cx.require_flag("popc")?;
            cx.require_choice(&[("xor", Accumulation::Xor), ("and", Accumulation::Wrapping)])
        }
        S8 | U8 | S4 | U4 if cx.take_flag("satfinite") => Ok(Accumulation::Saturating),
        _ => Ok(Accumulation::Wrapping),
    }
}

fn check_types([d, a, b, c]: [Element; 4]) -> Result<()> {
    use Element::*;
    let (b_types, accumulator_types): (&[Element], &[Element]) = match a {
        F16 => (&[F16], &[F16, F32]),
        BF16 | TF32 => (&[a], &[F32]),
        E4M3 | E5M2 => (&[E4M3, E5M2], &[F16, F32]),
        F64 => (&[F64], &[F64]),
        S8 | U8 => (&[S8, U8], &[S32]),
        S4 | U4 => (&[S4, U4], &[S32]),
        B1 => (&[B1], &[S32]),
        F32 | S32 => (&[], &[]),
    };
    if b_types.contains(&b) && accumulator_types.contains(&c) && accumulator_types.contains(&d) {
        Ok(())
    } else {
        Err(unexpected("its types do not go together"))
    }
}

/// `operand_registers` says how many registers the operand for a fragment lists.
fn multiply_accumulate(
    cx: &mut LoweringContext,
    shape: MmaShape,
    operand_registers: fn(Fragment) -> usize,
    sparsity_metadata: Option<Value>,
) -> Result<()> {
    check_types(shape.elements)?;
    if let Some(kind) = cx.take_modifier(|name| name.strip_prefix("kind::")) {
        return Err(unsupported(format!("`mma.kind::{kind}`")));
    }
    let [d, a, b, c] = cx.expect_operands()?;
    let [d_fragment, a_fragment, b_fragment, c_fragment] = shape.fragments();
    let mut read = |operand, fragment: Fragment| -> Result<Values> {
        let mut registers = cx.read_vector(operand, register_type(fragment), operand_registers(fragment))?;
        registers.truncate(fragment.registers());
        Ok(registers)
    };
    let a = read(a, a_fragment)?;
    let b = read(b, b_fragment)?;
    let c = read(c, c_fragment)?;

    let result_type = register_type(d_fragment);
    let rounding = if d_fragment.element == Element::F64 { cx.take_choice(ROUNDINGS) } else { None };
    let results = match rounding {
        None | Some(Rounding::Nearest) => {
            let args: Values = a.into_iter().chain(b).chain(c).chain(sparsity_metadata).collect();
            cx.emit(Op::Intrinsic(Intrinsic::Mma(shape)), &args, &vec![ir_type(result_type); d_fragment.registers()])
        }
        Some(rounding) => fma_chain(cx, shape, &a, &b, c, FloatMode { rounding, ..FloatMode::PLAIN }),
    };
    cx.write_vector(d, result_type, &results)
}

/// An `f64` product, from shuffles and `fma`. A tile of A is 8 rows by 4 values of `k`, and one of B is 4 values of `k`
/// by 8 columns; in both, a lane holds one element. Of C a lane holds two adjacent columns in each tile of 8 rows.
fn fma_chain(
    cx: &mut LoweringContext,
    shape: MmaShape,
    a: &[Value],
    b: &[Value],
    c: Values,
    mode: FloatMode,
) -> Values {
    let (group, index_in_group) = group_and_index(cx);
    // The first lane of the group that holds this lane's row of A, and of the group for the first of its columns of B.
    let a_group_start = cx.mul_imm(group, GROUP_LANES as u64);
    let b_group_start = cx.mul_imm(index_in_group, 2 * GROUP_LANES as u64);
    let row_tiles = usize::from(shape.m) / TILE_LINES;
    let mut sums = c;
    for k in 0..usize::from(shape.k) {
        let k_tile = k / GROUP_LANES;
        let k_in_tile = k % GROUP_LANES;
        for (index, sum) in sums.iter_mut().enumerate() {
            let row_tile = index / 2;
            let column = index % 2;
            let a_lane = cx.add_imm(a_group_start, k_in_tile as u64);
            let b_lane = cx.add_imm(b_group_start, (column * GROUP_LANES + k_in_tile) as u64);
            let a_element = shuffle(cx, a[k_tile * row_tiles + row_tile], a_lane);
            let b_element = shuffle(cx, b[k_tile], b_lane);
            *sum = cx.float_in(Float::Fma, mode, &[a_element, b_element, *sum]);
        }
    }
    sums
}
