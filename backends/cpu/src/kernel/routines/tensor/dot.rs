//! The tensor cores' sums of products, bit for bit as an H200 gives them.
//!
//! A tensor core does not round each step. It takes the exact products and the addend, lines them up under the largest
//! exponent among them, drops whatever falls more than 25 bits below it, and adds what is left as integers. An `f32`
//! result is then truncated, and an `f16` one rounded to nearest. `tests/sweeps/tensor.forms` holds the evidence.
//!
//! This is the definition, for every product and every CPU. `tiles` computes the common products faster.

use understudy_ir::matrix::{Element, Form, MmaShape};
use understudy_ir::{Convert, Type, eval};

/// The bits below the largest exponent that survive the lining up.
pub const KEPT_BITS: i32 = 25;
/// The exponent of zero, which loses to every other even when added to one.
const NO_EXPONENT: i32 = -1000;

/// The order in which the hardware goes about a product of floats.
pub struct Method {
    /// The depths whose products go through the adder together. The result of one pass is the next one's addend.
    pub passes: Vec<Vec<usize>>,
    /// What the adder takes and gives: `F16` or `F32`.
    pub format: Element,
    /// C is added last, by ordinary addition, and is not the first addend.
    pub adds_last: bool,
}

impl Method {
    /// `depth` is the number of products in a sum.
    pub fn new(product: MmaShape, depth: usize) -> Method {
        let [d, a, _, c] = product.elements;
        let has_bytes = matches!(a, Element::E4M3 | Element::E5M2);
        // Bytes take two passes, over alternate pairs of products. So does `wmma` on `tf32`, over each half.
        let is_late = |at: &usize| match a {
            Element::TF32 => product.form == Form::Wmma && *at >= depth / 2,
            _ => has_bytes && at & 2 != 0,
        };
        let (late, early): (Vec<usize>, _) = (0..depth).partition(is_late);
        Method {
            passes: if late.is_empty() { vec![early] } else { vec![early, late] },
            format: if c == d { d } else { Element::F32 },
            adds_last: has_bytes || matches!(product.form, Form::Quads { .. }) && d == Element::F32,
        }
    }
}

/// The exponent that subnormal numbers count as. The 8-bit formats are widened to `f16` first.
pub fn least_exponent(element: Element) -> i32 {
    if matches!(element, Element::BF16 | Element::TF32 | Element::F32) { -126 } else { -14 }
}

/// The adder lines nothing up under an exponent below this.
pub fn lowest_top(format: Element) -> i32 {
    least_exponent(format) - 7
}

fn from_half(bits: u32) -> f32 {
    f32::from_bits(eval::convert(Convert::FloatToFloat, Type::B16, Type::B32, bits.into()) as u32)
}

fn encode(element: Element, value: f32) -> u32 {
    match element {
        _ if value.is_nan() => u32::MAX >> (33 - element.bits()),
        Element::F16 => eval::convert(Convert::FloatToFloat, Type::B32, Type::B16, value.to_bits().into()) as u32,
        _ => value.to_bits(),
    }
}

fn decode(element: Element, bits: u32) -> f32 {
    match element {
        Element::F32 => f32::from_bits(bits),
        Element::TF32 => f32::from_bits(bits & !0x1fff),
        Element::BF16 => f32::from_bits(bits << 16),
        Element::F16 => from_half(bits),
        Element::E5M2 => from_half(bits << 8),
        Element::E4M3 if bits & 0x7f == 0x7f => f32::NAN,
        Element::E4M3 => from_half((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0,
        _ => unreachable!("lowering sends no {element:?} here"),
    }
}

/// Towards zero, but what is too large becomes infinite.
fn truncate(exact: f64) -> f32 {
    let cut = f64::from_bits(exact.to_bits() & u64::MAX << 29);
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
        let exponent = ((value.abs().to_bits() >> 23) as i32 - 127).max(least_exponent(format));
        Term { value: value.into(), exponent: if value == 0.0 { NO_EXPONENT } else { exponent } }
    }

    fn times(self, other: Term) -> Term {
        Term { value: self.value * other.value, exponent: self.exponent + other.exponent }
    }
}

/// One pass through the adder.
fn add(terms: impl Iterator<Item = Term> + Clone, format: Element) -> f32 {
    let (plain, top) =
        terms.clone().fold((0.0, lowest_top(format)), |(sum, top), term| (sum + term.value, top.max(term.exponent)));
    // Infinities and NaNs combine as usual. Finite terms cannot overflow an `f64`.
    if !f64::is_finite(plain) {
        return plain as f32;
    }
    let scale = f64::from_bits(((1023 + KEPT_BITS - top) as u64) << 52);
    let total = terms.map(|term| (term.value * scale) as i64).sum::<i64>() as f64 / scale;
    let mut result = truncate(total);
    if format == Element::F16 {
        // Marking an inexact result as odd makes the second rounding as good as the only one.
        let odd = f32::from_bits(result.to_bits() | u32::from(f64::from(result) != total));
        result = from_half(encode(format, odd));
    }
    // No result is -0.
    result + 0.0
}

/// Every matrix is in rows, an element to a word. B has `n` columns and `k` rows. `sums` holds C, and gets D.
pub fn multiply_add(product: MmaShape, [n, k]: [usize; 2], left: &[u32], right: &[u32], sums: &mut [u32]) {
    let ([d, a, b, c], method) = (product.elements, Method::new(product, k));
    let [left, right] = [(left, a), (right, b)].map(|(matrix, element)| {
        matrix.iter().map(|&bits| Term::new(decode(element, bits), element)).collect::<Vec<_>>()
    });
    for (row, sums) in left.chunks(k).zip(sums.chunks_mut(n)) {
        for (column, place) in sums.iter_mut().enumerate() {
            let term = |depth: &usize| row[*depth].times(right[depth * n + column]);
            let addend = decode(c, *place);
            let sum = method.passes.iter().fold(if method.adds_last { 0.0 } else { addend }, |sum, depths| {
                let products = depths.iter().map(term);
                let single = |depth: usize| term(&depth).value as f32;
                match product.form {
                    // Later GPUs emulate this with ordinary arithmetic. A product of halves is exact in an `f32`.
                    Form::Quads { .. } if d == Element::F16 => single(0) + single(1) + sum + (single(2) + single(3)),
                    Form::Quads { .. } => products.fold(sum, |sum, product| sum + product.value as f32),
                    _ => add(products.chain([Term::new(sum, method.format)]), method.format),
                }
            });
            *place = encode(d, if method.adds_last { sum + addend } else { sum });
        }
    }
}
