//! The tensor cores' sums of products, bit for bit as an H200 gives them.
//!
//! A tensor core does not round each step. It takes the exact products and the addend, lines them up under the largest
//! exponent among them, drops whatever falls more than 25 bits below it, and adds what is left as integers. An `f32`
//! result is then truncated, and an `f16` one rounded to nearest. `tests/sweeps/tensor.forms` holds the evidence.
//!
//! Each step is a plain loop over a whole matrix, which the compiler turns into vector code. Everything is inlined into
//! one function, so that it can be compiled a second time for AVX2.

use understudy_ir::matrix::Element;

/// `D = A * B + C`, where A is `m` by `k`, and B is `k` by `n`. `n` is a multiple of 8.
#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Element,
    pub b: Element,
    pub c: Element,
    pub d: Element,
    pub is_wmma: bool,
}

/// The bits below the largest exponent that survive the lining up.
const KEPT_BITS: i32 = 25;
/// The fraction bits of the widest factor.
const FACTOR_BITS: i32 = 10;
const PRODUCT_SHIFT: i32 = KEPT_BITS - 2 * FACTOR_BITS;
/// The exponent of zero, which loses to every other even when added to one.
const NO_EXPONENT: i32 = -1000;

/// Every matrix is in rows, an element to a word. `c` holds C, and gets D.
pub(super) fn multiply_add(product: &Product, a: &[u32], b: &[u32], c: &mut [u32]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(product: &Product, a: &[u32], b: &[u32], c: &mut [u32]) {
            compute(product, a, b, c, |factors: &Factors, depths: &[usize], tops: &mut [i32]| {
                factors.line_up_wide(depths, tops)
            });
        }
        // SAFETY: the CPU has just been found to have AVX2.
        return unsafe { wide(product, a, b, c) };
    }
    compute(product, a, b, c, Factors::line_up);
}

#[inline(always)]
fn map<T: Copy, U: Copy + Default>(from: &[T], function: impl Fn(T) -> U) -> Vec<U> {
    let mut to = vec![U::default(); from.len()];
    for (to, &from) in to.iter_mut().zip(from) {
        *to = function(from);
    }
    to
}

#[inline(always)]
fn update<T: Copy, U: Copy>(values: &mut [T], others: &[U], function: impl Fn(T, U) -> T) {
    for (value, &other) in values.iter_mut().zip(others) {
        *value = function(*value, other);
    }
}

/// What turns a half's exponent into an `f32`'s.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL_HALF: f32 = f32::from_bits(REBIAS + (1 << 23));

#[inline(always)]
fn from_half(bits: u32) -> f32 {
    let size = ((bits & 0x7fff) << 13) + REBIAS;
    let subnormal = (f32::from_bits(size + (1 << 23)) - LEAST_NORMAL_HALF).to_bits();
    let size = if bits & 0x7c00 == 0x7c00 { size + REBIAS } else { size };
    f32::from_bits(if bits & 0x7c00 == 0 { subnormal } else { size } | (bits & 0x8000) << 16)
}

/// To nearest even.
#[inline(always)]
fn to_half(value: f32) -> u32 {
    let size = value.abs().to_bits();
    let normal = (size.wrapping_sub(REBIAS).wrapping_add(0xfff + (size >> 13 & 1)) >> 13).min(0x7c00);
    // The last bit of 0.5 is worth the smallest subnormal half.
    let subnormal = (value.abs() + 0.5).to_bits() & 0x7ff;
    let half = if value.abs() < LEAST_NORMAL_HALF { subnormal } else { normal } | value.to_bits() >> 16 & 0x8000;
    if value.is_nan() { 0x7fff } else { half }
}

/// Towards zero, but what is too large becomes infinite.
#[inline(always)]
fn truncate(exact: f64) -> f32 {
    let cut = f64::from_bits(exact.to_bits() & u64::MAX << 29);
    let nearest = cut as f32;
    let grew = (f64::from(nearest).abs() > cut.abs()) & nearest.is_finite();
    f32::from_bits(nearest.to_bits().wrapping_sub(grew.into()))
}

#[inline(always)]
fn decode(element: Element, elements: &[u32]) -> Vec<f32> {
    match element {
        Element::F32 => map(elements, f32::from_bits),
        Element::TF32 => map(elements, |bits| f32::from_bits(bits & !0x1fff)),
        Element::BF16 => map(elements, |bits| f32::from_bits(bits << 16)),
        Element::F16 => map(elements, from_half),
        Element::E5M2 => map(elements, |bits| from_half(bits << 8)),
        Element::E4M3 => map(elements, |bits| {
            let value = from_half((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0;
            if bits & 0x7f == 0x7f { f32::NAN } else { value }
        }),
        _ => unreachable!("lowering sends no {element:?} here"),
    }
}

/// The exponent that subnormal numbers count as. The 8-bit formats are widened to `f16` first.
fn least_exponent(element: Element) -> i32 {
    if matches!(element, Element::BF16 | Element::TF32 | Element::F32) { -126 } else { -14 }
}

/// A matrix, taken apart. Each number is `significand * 2^(exponent - fraction bits)`.
struct Parts {
    values: Vec<f32>,
    exponents: Vec<i32>,
    significands: Vec<i32>,
    are_finite: bool,
}

impl Parts {
    #[inline(always)]
    fn new(values: Vec<f32>, format: Element, fraction_bits: i32) -> Parts {
        let least = least_exponent(format);
        let exponent = |value: f32| (value.abs().to_bits() >> 23) as i32 - 127;
        let significands = map(&values, |value| {
            let whole = (value.to_bits() & 0x7f_ffff) as i32 | i32::from(exponent(value) >= -126) << 23;
            let dropped = (least - exponent(value).max(-126)).max(0).wrapping_add(23 - fraction_bits);
            shift_down(with_sign_of(value.to_bits() as i32, whole), dropped)
        });
        let exponents = map(&values, |value| if value == 0.0 { NO_EXPONENT } else { exponent(value).max(least) });
        let mut are_finite = true;
        for value in &values {
            are_finite &= value.is_finite();
        }
        Parts { values, exponents, significands, are_finite }
    }
}

#[inline(always)]
fn with_sign_of(signed: i32, size: i32) -> i32 {
    (size ^ signed >> 31).wrapping_sub(signed >> 31)
}

/// Shifts the magnitude, so that it is cut towards zero.
#[inline(always)]
fn shift_down(value: i32, count: i32) -> i32 {
    with_sign_of(value, (with_sign_of(value, value) as u32 >> (count as u32).min(31)) as i32)
}

struct Factors {
    a: Parts,
    b: Parts,
    n: usize,
    k: usize,
}

impl Factors {
    /// The significand and exponent of each product at `depths` that goes into this place of D.
    fn terms(&self, place: usize, depths: &[usize]) -> impl Iterator<Item = (i32, i32)> {
        depths.iter().map(move |&depth| {
            let (a, b) = self.indices(place, depth);
            (self.a.significands[a] * self.b.significands[b], self.a.exponents[a] + self.b.exponents[b])
        })
    }

    fn indices(&self, place: usize, depth: usize) -> (usize, usize) {
        (place / self.n * self.k + depth, depth * self.n + place % self.n)
    }

    /// Raises each of `tops` to the largest exponent of its products, and gives their sum, lined up under it.
    fn line_up(&self, depths: &[usize], tops: &mut [i32]) -> Vec<f64> {
        let sum = |(place, top): (usize, &mut i32)| {
            *top = self.terms(place, depths).fold(*top, |top, (_, exponent)| top.max(exponent));
            let lined_up = |(product, exponent): (i32, i32)| shift_down(product << PRODUCT_SHIFT, *top - exponent);
            self.terms(place, depths).map(lined_up).map(f64::from).sum()
        };
        tops.iter_mut().enumerate().map(sum).collect()
    }

    /// [`Factors::line_up`], eight columns at a time. Left to itself, the compiler makes scalar code of it.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn line_up_wide(&self, depths: &[usize], tops: &mut [i32]) -> Vec<f64> {
        use std::arch::x86_64::*;
        // SAFETY: both types are 32 bytes, any of which are valid.
        let load = |lanes: &[i32; 8]| unsafe { std::mem::transmute::<[i32; 8], __m256i>(*lanes) };
        // SAFETY: as above.
        let store = |vector| unsafe { std::mem::transmute::<__m256i, [i32; 8]>(vector) };
        let mut totals = vec![0.0; tops.len()];
        let (groups, b_significands, b_exponents) =
            (self.n / 8, self.b.significands.as_chunks().0, self.b.exponents.as_chunks().0);
        let rows = self.a.significands.chunks(self.k).zip(self.a.exponents.chunks(self.k));
        let mut outputs = tops.as_chunks_mut().0.iter_mut().zip(totals.as_chunks_mut::<8>().0);
        for (significands, exponents) in rows {
            for (group, (tops, totals)) in (0..groups).zip(&mut outputs) {
                let in_b = |depth: usize| depth.wrapping_mul(groups).wrapping_add(group);
                let exponent =
                    |depth| _mm256_add_epi32(_mm256_set1_epi32(exponents[depth]), load(&b_exponents[in_b(depth)]));
                let mut top = load(tops);
                for &depth in depths {
                    top = _mm256_max_epi32(top, exponent(depth));
                }
                *tops = store(top);
                // A product is below 2^27, so sixteen fit a word.
                for depths in depths.chunks(16) {
                    let mut sum = _mm256_setzero_si256();
                    for &depth in depths {
                        let a = _mm256_set1_epi32(significands[depth] << PRODUCT_SHIFT);
                        let product = _mm256_mullo_epi32(a, load(&b_significands[in_b(depth)]));
                        let size = _mm256_srlv_epi32(_mm256_abs_epi32(product), _mm256_sub_epi32(top, exponent(depth)));
                        sum = _mm256_add_epi32(sum, _mm256_sign_epi32(size, product));
                    }
                    update(totals, &store(sum), |total, sum| total + f64::from(sum));
                }
            }
        }
        totals
    }

    /// One pass through the adder: `addends` plus the products at `depths`, as `F16` or `F32`.
    #[inline(always)]
    fn sum(&self, depths: &[usize], addends: Vec<f32>, format: Element, line_up: impl LineUp) -> Vec<f32> {
        let addends = Parts::new(addends, format, 23);
        // The adder reaches no lower than this.
        let lowest = least_exponent(format) - 7;
        let mut tops = map(&addends.exponents, |exponent| exponent.max(lowest));
        let mut totals = line_up(self, depths, &mut tops);
        let mut parts = addends.exponents;
        update(&mut parts, &tops, |exponent, top| top.wrapping_sub(exponent));
        update(&mut parts, &addends.significands, |below, addend| shift_down(addend << (KEPT_BITS - 23), below));
        update(&mut totals, &parts, |total, addend| total + f64::from(addend));
        update(&mut totals, &tops, |total, top| {
            total * f64::from_bits((top.wrapping_add(1023 - KEPT_BITS) as u64) << 52)
        });

        // No result is -0.
        let mut results = map(&totals, |total| truncate(total) + 0.0);
        if format == Element::F16 {
            // Marking an inexact result as odd makes the second rounding as good as the only one.
            update(&mut results, &totals, |cut, total| {
                f32::from_bits(cut.to_bits() | u32::from(f64::from(cut) != total))
            });
            results = map(&results, |odd| from_half(to_half(odd)) + 0.0);
        }
        if !(self.a.are_finite && self.b.are_finite && addends.are_finite) {
            // Infinities and NaNs combine as usual. Finite terms cannot overflow an `f64`.
            for (place, (result, &addend)) in results.iter_mut().zip(&addends.values).enumerate() {
                let sum = depths.iter().map(|&depth| self.product(place, depth)).sum::<f64>() + f64::from(addend);
                *result = if sum.is_finite() { *result } else { sum as f32 };
            }
        }
        results
    }

    /// One of the exact products that go into this place of D.
    fn product(&self, place: usize, depth: usize) -> f64 {
        let (a, b) = self.indices(place, depth);
        f64::from(self.a.values[a]) * f64::from(self.b.values[b])
    }

    /// `sums` plus each product in turn, rounded to nearest each time. A product of halves is exact in an `f32`.
    fn chain(&self, mut sums: Vec<f32>) -> Vec<f32> {
        for (place, sum) in sums.iter_mut().enumerate() {
            *sum = (0..self.k).fold(*sum, |sum, depth| sum + self.product(place, depth) as f32);
        }
        sums
    }
}

/// One of the two forms of [`Factors::line_up`].
trait LineUp: Fn(&Factors, &[usize], &mut [i32]) -> Vec<f64> + Copy {}
impl<F: Fn(&Factors, &[usize], &mut [i32]) -> Vec<f64> + Copy> LineUp for F {}

#[inline(always)]
fn compute(product: &Product, a: &[u32], b: &[u32], c: &mut [u32], line_up: impl LineUp) {
    let &Product { m, n, k, .. } = product;
    let a = Parts::new(decode(product.a, &a[..m * k]), product.a, FACTOR_BITS);
    let b = Parts::new(decode(product.b, &b[..k * n]), product.b, FACTOR_BITS);
    let factors = Factors { a, b, n, k };
    let format = if product.c == product.d { product.d } else { Element::F32 };
    let has_bytes = matches!(product.a, Element::E4M3 | Element::E5M2);
    // Later GPUs emulate `m8n8k4` on halves with ordinary arithmetic.
    let is_emulated = product.a == Element::F16 && k == 4;

    // C is the first addend, or else is added last by ordinary addition.
    let mut sums = decode(product.c, &c[..m * n]);
    let adds_last = has_bytes || is_emulated && product.d == Element::F32;
    let last = adds_last.then(|| std::mem::replace(&mut sums, vec![0.0; m * n]));
    if is_emulated {
        sums = factors.chain(sums);
    } else {
        // Bytes take two passes, over alternate pairs of products. So does `wmma` on `tf32`, over each half.
        let mut depths: Vec<usize> = (0..k).collect();
        if has_bytes {
            depths.sort_by_key(|depth| depth & 2);
        }
        let passes = if has_bytes || product.a == Element::TF32 && product.is_wmma { 2 } else { 1 };
        for depths in depths.chunks(k / passes) {
            sums = factors.sum(depths, sums, format, line_up);
        }
    }
    if let Some(last) = last {
        update(&mut sums, &last, |sum, addend| sum + addend);
    }
    match product.d {
        Element::F16 => update(c, &sums, |_, sum| to_half(sum)),
        _ => update(c, &sums, |_, sum| if sum.is_nan() { u32::MAX >> 1 } else { sum.to_bits() }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_portable_form_agrees_with_the_one_that_this_cpu_uses() {
        let words = |count: u32, mask: u32| -> Vec<u32> {
            (0..count).map(|at| at.wrapping_mul(0x9e37_79b9) >> 7 & mask).collect()
        };
        for (factor, mask, k) in [(Element::F16, 0xbfff, 16), (Element::BF16, 0xbfff, 8), (Element::E4M3, 0xfe, 32)] {
            let (a, b, c) = (words(16 * k, mask), words(k * 16, mask), words(256, u32::MAX));
            let product = Product {
                m: 16,
                n: 16,
                k: k as usize,
                a: factor,
                b: factor,
                c: Element::F32,
                d: Element::F32,
                is_wmma: false,
            };
            let (mut portable, mut chosen) = (c.clone(), c.clone());
            compute(&product, &a, &b, &mut portable, Factors::line_up);
            multiply_add(&product, &a, &b, &mut chosen);
            assert_eq!(portable, chosen);
            assert_ne!(chosen, c);
        }
    }
}
