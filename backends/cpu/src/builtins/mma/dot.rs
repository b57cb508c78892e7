//! The tensor cores' dot products, bit for bit as an H200 gives them. `tests/sweeps/tensor.forms` holds the evidence.
//!
//! A tensor core does not round each step. It takes the exact products and the addend, aligns them to the largest
//! exponent among them, drops from each whatever falls more than 25 bits below that, and adds what is left as integers.
//! An `f32` result is then truncated, and an `f16` one rounded to nearest.
//!
//! For example, with the addend 1 the largest exponent is 0, so terms are counted in units of 2^-25:
//!
//! | Term | Exact, in units | Kept |
//! |---|---|---|
//! | the addend | 2^25 | 2^25 |
//! | four products of 2^-12 and 1.75 * 2^-13 | 1.75 each | 1 each |
//! | a product of 2^-12 and 1.5 * 2^-12 | 3 | 3 |
//!
//! The total is 2^25 + 7, where the exact one is 2^25 + 10. The last place of an `f32` is four units here, so the
//! result is truncated to 2^25 + 4 units, or 1 + 2^-23. Rounding the exact total would have given 1 + 2^-22.

use understudy_ir::matrix::{Element, MmaForm, MmaShape};
use understudy_ir::{Convert, Type, eval};

/// The bits below the largest exponent that survive the alignment.
pub const KEPT_BITS: i32 = 25;
/// The exponent of zero, which loses to every other even when added to one.
const NO_EXPONENT: i32 = -1000;
const F32_BIAS: i32 = f32::MAX_EXP - 1;
const F64_BIAS: i32 = f64::MAX_EXP - 1;
const F32_FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
const F64_FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
/// The bits of an `f32` that a `tf32` lacks.
pub const TF32_IGNORED_BITS: u32 = 0x1fff;

/// The order in which the hardware adds up a dot product of floats.
pub struct SumOrder {
    /// The values of k whose products go through the adder together. The result of one pass is the next one's addend.
    pub passes: Vec<Vec<usize>>,
    /// What the adder takes and gives: `F16` or `F32`.
    pub format: Element,
    /// C is added last, by ordinary addition, and is not the first addend.
    pub adds_c_last: bool,
}

impl SumOrder {
    /// `products` is the number of them in a sum.
    pub fn new(shape: MmaShape, products: usize) -> SumOrder {
        let [d, a, _, c] = shape.elements;
        let is_fp8 = matches!(a, Element::E4M3 | Element::E5M2);
        // FP8 takes two passes, over alternate pairs of products. So does `wmma` on `tf32`, over each half.
        let is_in_second_pass = |k: &usize| match a {
            Element::TF32 => shape.form == MmaForm::Wmma && *k >= products / 2,
            _ => is_fp8 && k & 2 != 0,
        };
        let (second, first): (Vec<usize>, _) = (0..products).partition(is_in_second_pass);
        SumOrder {
            passes: if second.is_empty() { vec![first] } else { vec![first, second] },
            format: if c == d { d } else { Element::F32 },
            adds_c_last: is_fp8 || (matches!(shape.form, MmaForm::QuadPairs { .. }) && d == Element::F32),
        }
    }
}

/// The exponent that subnormal numbers count as. The 8-bit formats are widened to `f16` first.
pub fn least_exponent(element: Element) -> i32 {
    if matches!(element, Element::BF16 | Element::TF32 | Element::F32) { -126 } else { -14 }
}

/// The adder aligns to this exponent if all terms are smaller.
pub fn least_alignment(format: Element) -> i32 {
    least_exponent(format) - 7
}

fn from_half(bits: u32) -> f32 {
    f32::from_bits(eval::convert(Convert::FloatToFloat, Type::B16, Type::B32, bits.into()) as u32)
}

fn encode(element: Element, value: f32) -> u32 {
    match element {
        // All bits but the sign.
        _ if value.is_nan() => u32::MAX >> (33 - element.bits()),
        Element::F16 => eval::convert(Convert::FloatToFloat, Type::B32, Type::B16, value.to_bits().into()) as u32,
        _ => value.to_bits(),
    }
}

fn decode(element: Element, bits: u32) -> f32 {
    match element {
        Element::F32 => f32::from_bits(bits),
        Element::TF32 => f32::from_bits(bits & !TF32_IGNORED_BITS),
        Element::BF16 => f32::from_bits(bits << 16),
        Element::F16 => from_half(bits),
        Element::E5M2 => from_half(bits << 8),
        Element::E4M3 if bits & 0x7f == 0x7f => f32::NAN,
        // Its bias is 8 less than that of an `f16`.
        Element::E4M3 => from_half((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
        _ => unreachable!("lowering sends no {element:?} here"),
    }
}

/// Towards zero, but what is too large becomes infinite.
fn truncate(exact: f64) -> f32 {
    let cut = f64::from_bits(exact.to_bits() & u64::MAX << (F64_FRACTION_BITS - F32_FRACTION_BITS));
    // Only a subnormal result is rounded again here.
    let nearest = cut as f32;
    let grew = f64::from(nearest).abs() > cut.abs() && nearest.is_finite();
    f32::from_bits(nearest.to_bits() - u32::from(grew))
}

/// A number, and the exponent that the adder sees in it.
#[derive(Clone, Copy)]
struct Term {
    value: f64,
    exponent: i32,
}

impl Term {
    fn new(value: f32, format: Element) -> Term {
        let exponent = ((value.abs().to_bits() >> F32_FRACTION_BITS) as i32 - F32_BIAS).max(least_exponent(format));
        Term { value: value.into(), exponent: if value == 0.0 { NO_EXPONENT } else { exponent } }
    }

    /// The product is not normalised, so its exponent may be one less than its value has.
    fn times(self, other: Term) -> Term {
        Term { value: self.value * other.value, exponent: self.exponent + other.exponent }
    }
}

/// One pass through the adder.
fn add(terms: impl Iterator<Item = Term> + Clone, format: Element) -> f32 {
    let mut plain_sum = 0.0f64;
    let mut alignment = least_alignment(format);
    for term in terms.clone() {
        plain_sum += term.value;
        alignment = alignment.max(term.exponent);
    }
    // Infinities and NaNs combine as usual. Finite terms cannot overflow an `f64`.
    if !plain_sum.is_finite() {
        return plain_sum as f32;
    }
    let scale = f64::from_bits(((F64_BIAS + KEPT_BITS - alignment) as u64) << F64_FRACTION_BITS);
    let total = terms.map(|term| (term.value * scale) as i64).sum::<i64>() as f64 / scale;
    let mut result = truncate(total);
    if format == Element::F16 {
        // Rounding to odd first makes the second rounding as good as the only one.
        let odd = f32::from_bits(result.to_bits() | u32::from(f64::from(result) != total));
        result = from_half(encode(format, odd));
    }
    // No result is -0.
    result + 0.0
}

/// Every matrix is in rows, an element to a word. B has `n` columns and `k` rows. `sums` holds C, and gets D.
pub fn multiply_add(shape: MmaShape, [n, k]: [usize; 2], left: &[u32], right: &[u32], sums: &mut [u32]) {
    let [d, a, b, c] = shape.elements;
    let order = SumOrder::new(shape, k);
    let left = terms(left, a);
    let right = terms(right, b);
    for (row, sums) in left.chunks(k).zip(sums.chunks_mut(n)) {
        for (column, bits) in sums.iter_mut().enumerate() {
            let product = |k: usize| row[k].times(right[k * n + column]);
            // A product of halves is exact in an `f32`.
            let exact = |k: usize| product(k).value as f32;
            let addend = decode(c, *bits);
            let mut sum = if order.adds_c_last { 0.0 } else { addend };
            for pass in &order.passes {
                sum = match shape.form {
                    // Later GPUs emulate this form with ordinary arithmetic.
                    MmaForm::QuadPairs { .. } if d == Element::F16 => exact(0) + exact(1) + sum + (exact(2) + exact(3)),
                    MmaForm::QuadPairs { .. } => pass.iter().fold(sum, |sum, &k| sum + exact(k)),
                    _ => add(pass.iter().map(|&k| product(k)).chain([Term::new(sum, order.format)]), order.format),
                };
            }
            *bits = encode(d, if order.adds_c_last { sum + addend } else { sum });
        }
    }
}

fn terms(matrix: &[u32], element: Element) -> Vec<Term> {
    matrix.iter().map(|&bits| Term::new(decode(element, bits), element)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_in_the_modules_comment_is_right() {
        let term = |value: f32| Term::new(value, Element::F16);
        let unit = 2f32.powi(-12);
        let small = term(unit).times(term(1.75 * unit / 2.0));
        let terms = [term(1.0), small, small, small, small, term(unit).times(term(1.5 * unit))];
        assert_eq!(add(terms.into_iter(), Element::F32), 1.0 + f32::EPSILON);
    }
}
