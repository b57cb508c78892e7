//! Dense MMA in AVX2 registers, in tiles of eight by eight, with the bits that [`dot`] defines.
//!
//! A *line* is a row of A or a column of B. One register of a warp holds eight lines, each in a group of four lanes,
//! and the adder does not mind the order of its terms. So nothing is collected into matrices: the left factor is read
//! where it lies, a number at a time, and the right one is only transposed so that a SIMD vector runs across its lines.
//! That leaves the even lines in the lower half of the vector and the odd ones in the upper, which is how two registers
//! hold a row of C.
//!
//! Products are exact in an `f32`, and converting one to an integer cuts it as the adder does. That fails near the
//! limits of the format, so an MMA with an infinity, a NaN or an extreme exponent bails out to the reference. Values
//! named `bail_out` are negative in some lane if it must.

use understudy_ir::LANES;
use understudy_ir::matrix::{Accumulation, Element, Fragment, MatrixLayout, MatrixRole, MmaForm, MmaShape};

use super::dot::{self, KEPT_BITS, SumOrder, TF32_IGNORED_BITS};
use super::registers::Registers;
use crate::builtins::simd::{self, Floats, Words};

/// Added to a factor's exponent, so that 0 can stand for that of zero.
const EXPONENT_OFFSET: i32 = 1024;
/// The exponents to which products can be aligned without leaving the normal numbers.
const LEAST_SAFE_ALIGNMENT: i32 = -100;
const MOST_SAFE_ALIGNMENT: i32 = 120;
const F32_BIAS: i32 = f32::MAX_EXP - 1;
const F32_FRACTION_BITS: i32 = f32::MANTISSA_DIGITS as i32 - 1;
/// The most numbers of eight lines that a lane brings to a pass.
const MAX_SLOTS: usize = 8;

/// The eight rows of a tile of sums.
type Tile = [Words; 8];

/// Where one of a lane's numbers lies.
#[derive(Clone, Copy)]
struct Slot {
    /// Among those that hold the same eight lines.
    register: usize,
    /// Its lowest bit there.
    shift: i32,
}

/// Eight lines of a factor, decoded for one pass.
#[derive(Clone, Default)]
#[repr(align(64))]
struct Panel {
    /// For each slot, an `f32` or a pair of 16-bit integers.
    values: [[u32; LANES]; MAX_SLOTS],
    /// For each two slots of floats, their exponents.
    exponents: [[u32; LANES]; 2],
}

struct Factor {
    element: Element,
    /// The arguments that hold each eight lines.
    registers: Vec<Vec<usize>>,
    panels: Vec<Panel>,
}

/// How to compute one shape, and room to do so. It exists only on a CPU that can.
pub struct TiledMma {
    shape: MmaShape,
    order: SumOrder,
    passes: Vec<Vec<Slot>>,
    /// A and B, or B and A where D is held transposed.
    factors: [Factor; 2],
    first_addend: usize,
    /// The panels of the two factors that make each tile of D.
    pairs: Vec<[usize; 2]>,
}

impl Factor {
    fn new(fragment: Fragment, first: usize) -> Factor {
        let lines = if fragment.role == MatrixRole::A { fragment.rows } else { fragment.columns };
        let mut registers = vec![Vec::new(); lines / 8];
        for register in 0..fragment.registers() {
            let (row, column) = fragment.position(0, register * fragment.element.per_register());
            let line = if fragment.role == MatrixRole::A { row } else { column };
            registers[line / 8].push(first + register);
        }
        Factor { element: fragment.element, panels: vec![Panel::default(); registers.len()], registers }
    }

    /// Fills the panels. Gives a `bail_out`, for numbers that are not finite.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn decode<const TRANSPOSE: bool>(&mut self, registers: &impl Registers, slots: &[Slot]) -> Words {
        let element = self.element;
        let mut largest = Words::splat(0);
        let bits = element.bits() as i32;
        for (panel, indices) in self.panels.iter_mut().zip(&self.registers) {
            for (at, &Slot { register, shift }) in slots.iter().enumerate() {
                let words = quarters(registers.input(indices[register]));
                let words = if TRANSPOSE { Words::transpose(words) } else { words };
                let values = &mut panel.values[at];
                let floats = match element {
                    Element::S8 | Element::S4 => {
                        let signed = |words: Words, shift: i32| (words >> shift).sign_extend(bits);
                        fill(values, each(words, |part| signed(part, shift) & 0xffff | signed(part, shift + 16) << 16));
                        continue;
                    }
                    Element::U8 | Element::U4 => {
                        fill(values, each(words, |part| (part >> shift) & ((0x1_0001 << bits) - 0x1_0001)));
                        continue;
                    }
                    Element::TF32 => each(words, |part| part & !TF32_IGNORED_BITS as i32),
                    Element::BF16 => each(words, |part| part >> shift << 16),
                    Element::F16 => each(words, |part| (part >> shift).widen_half().bits()),
                    Element::E5M2 => each(words, |part| (part >> shift << 8).widen_half().bits()),
                    // E4M3, whose NaN has all seven bits set.
                    _ => each(words, |part| {
                        let size = part >> shift & 0x7f;
                        let half = (part >> shift & 0x80) << 8 | size << 7;
                        (half.widen_half() * 256.0).bits() | size.equals(Words::splat(0x7f))
                    }),
                };
                fill(values, floats);
                for float in floats {
                    largest = largest.max(float.as_floats().magnitude());
                }
                let mut exponents = each(floats, |part| exponent(part.as_floats(), element, EXPONENT_OFFSET));
                let pairs = &mut panel.exponents[at / 2];
                if at % 2 == 1 {
                    for (high, low) in exponents.iter_mut().zip(quarters(pairs)) {
                        *high = *high << 16 | low;
                    }
                }
                fill(pairs, exponents);
            }
        }
        largest.as_floats().is_not_finite()
    }
}

/// `array::map`, which is not inlined into a function with other target features.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn each([a, b, c, d]: [Words; 4], function: impl Fn(Words) -> Words) -> [Words; 4] {
    [function(a), function(b), function(c), function(d)]
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn quarters(vector: &[u32; LANES]) -> [Words; 4] {
    let chunks = vector.as_chunks().0;
    [Words::new(chunks[0]), Words::new(chunks[1]), Words::new(chunks[2]), Words::new(chunks[3])]
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn fill(vector: &mut [u32; LANES], quarters: [Words; 4]) {
    for (chunk, words) in vector.as_chunks_mut().0.iter_mut().zip(quarters) {
        *chunk = words.array();
    }
}

/// The exponent that the adder sees, plus `offset`. For zero it is 0.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn exponent(value: Floats, format: Element, offset: i32) -> Words {
    let size = value.magnitude();
    let biased = (size >> F32_FRACTION_BITS).at_least(dot::least_exponent(format) + F32_BIAS);
    (biased + (offset - F32_BIAS)).times_sign(size)
}

/// Folds into each element of a tile the pairs of numbers of its dot product. `fold` takes the row, its values so far,
/// a number of the left factor, and those of the right one for all eight columns.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn fold_pairs(
    tile: &mut Tile,
    [left, right]: [&[[u32; LANES]]; 2],
    fold: impl Fn(usize, Words, Words, Words) -> Words,
) {
    for (left, right) in left.iter().zip(right) {
        for lane_in_group in 0..4 {
            let across = Words::new(right.as_chunks().0[lane_in_group]);
            for (row, sum) in tile.iter_mut().enumerate() {
                *sum = fold(row, *sum, Words::splat(left[row * 4 + lane_in_group] as i32), across);
            }
        }
    }
}

/// One pass through the adder. Gives a `bail_out`.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_floats(sums: &mut Tile, [left, right]: [&Panel; 2], slots: usize, format: Element) -> Words {
    let mut bail_out = Words::splat(0);

    // The largest exponent of the products, in each half of a word.
    let mut largest = [Words::splat(0); 8];
    let exponents = [&left.exponents[..slots.div_ceil(2)], &right.exponents];
    fold_pairs(&mut largest, exponents, |_, largest, a, b| largest.max_pairs(a.add_pairs(b)));

    // The power of two that makes the last kept bit of each sum worth 1.
    let mut scales = [Words::splat(0); 8];
    for row in 0..8 {
        let of_products = (largest[row] & 0xffff).max(largest[row] >> 16);
        let of_addend = exponent(sums[row].as_floats(), format, 2 * EXPONENT_OFFSET);
        let alignment = of_products.max(of_addend) - 2 * EXPONENT_OFFSET;
        // Below `-EXPONENT_OFFSET / 2`, every term is zero.
        let is_tiny = (alignment + EXPONENT_OFFSET / 2).is_up_to(EXPONENT_OFFSET / 2 + LEAST_SAFE_ALIGNMENT - 1);
        bail_out = bail_out | is_tiny | alignment.exceeds(Words::splat(MOST_SAFE_ALIGNMENT));
        let alignment = alignment.at_least(dot::least_alignment(format).max(LEAST_SAFE_ALIGNMENT));
        scales[row] = (Words::splat(F32_BIAS + KEPT_BITS) - alignment) << F32_FRACTION_BITS;
    }

    let mut totals = [Words::splat(0); 8];
    fold_pairs(&mut totals, [&left.values[..slots], &right.values], |row, total, a, b| {
        total + (a.as_floats() * b.as_floats() * scales[row].as_floats()).truncate()
    });

    for row in 0..8 {
        let products = totals[row];
        let addend = (sums[row].as_floats() * scales[row].as_floats()).truncate();
        let total = products + addend;
        let size = total.abs();
        // Sixteen products fit a word, but the addend can make it overflow.
        bail_out = bail_out | (total ^ products) & (total ^ addend) | size;
        // Without the first bit that is dropped, rounding to nearest truncates.
        let mut cut = size.without(size >> f32::MANTISSA_DIGITS as i32).times_sign(total).to_floats();
        if format == Element::F16 {
            // Rounds to odd.
            cut = (cut.bits() | Words::splat(1).without(cut.truncate().equals(total))).as_floats();
        }
        let inverse_scale = Words::splat((2 * F32_BIAS) << F32_FRACTION_BITS) - scales[row];
        let sum = cut * inverse_scale.as_floats();
        sums[row] = if format == Element::F16 { sum.to_half().widen_half() + 0.0 } else { sum }.bits();
    }
    bail_out
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_integers(sums: &mut Tile, [left, right]: [&Panel; 2], slots: usize, how: Accumulation) {
    let mut totals = [Words::splat(0); 8];
    fold_pairs(&mut totals, [&left.values[..slots], &right.values], |_, total, a, b| total + a.dot_pairs(b));
    for (sum, total) in sums.iter_mut().zip(totals) {
        let wrapped = *sum + total;
        let overflowed = ((wrapped ^ *sum) & (wrapped ^ total)).shift_signed(31);
        *sum = if how == Accumulation::Saturating {
            overflowed.select(total.shift_signed(31) ^ i32::MAX, wrapped)
        } else {
            wrapped
        };
    }
}

impl TiledMma {
    /// `None` if this CPU or this shape needs the reference.
    pub fn new(shape: MmaShape) -> Option<TiledMma> {
        let [d, a, b, _] = shape.fragments();
        if !simd::is_available() || !matches!(shape.form, MmaForm::Mma | MmaForm::Wmma) || a.element == Element::B1 {
            return None;
        }
        let order = SumOrder::new(shape, shape.k.into());
        let run = a.run();
        // The first lane of a group stands for all four. Integers go in pairs, one from each half of a word.
        let taken = if d.element == Element::S32 { run / 2 } else { run };
        let slots = |pass: &Vec<usize>| {
            let in_first_lane = pass.iter().filter(|&k| k % (4 * run) < taken);
            in_first_lane
                .map(|k| Slot { register: k / (4 * run), shift: (k % run * a.element.bits()) as i32 })
                .collect()
        };
        let mut factors = [Factor::new(a, 0), Factor::new(b, a.registers())];
        let positions = (0..d.elements()).step_by(2).map(|index| d.position(0, index));
        let mut pairs: Vec<[usize; 2]> = positions.map(|(row, column)| [row / 8, column / 8]).collect();
        if d.major() == MatrixLayout::Column {
            factors.reverse();
            for pair in &mut pairs {
                pair.reverse();
            }
        }
        let passes = order.passes.iter().map(slots).collect();
        Some(TiledMma { shape, order, passes, factors, first_addend: a.registers() + b.registers(), pairs })
    }

    /// Gives false if it bailed out, and then the results hold unspecified values.
    pub fn multiply(&mut self, registers: &mut impl Registers) -> bool {
        // SAFETY: `new` found that the CPU has these instructions.
        unsafe { self.run(registers) }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn run(&mut self, registers: &mut impl Registers) -> bool {
        let d = self.shape.elements[0];
        let mut bail_out = Words::splat(0);
        let mut tiles = [[Words::splat(0); 8]; 4];
        let tiles = &mut tiles[..self.pairs.len()];
        if !self.order.adds_c_last {
            for (index, tile) in tiles.iter_mut().enumerate() {
                self.read_addends(registers, index, tile);
            }
        }
        for slots in &self.passes {
            let [left, right] = &mut self.factors;
            bail_out = bail_out | left.decode::<false>(registers, slots) | right.decode::<true>(registers, slots);
            for (tile, &[row, column]) in tiles.iter_mut().zip(&self.pairs) {
                let panels = [&left.panels[row], &right.panels[column]];
                match d {
                    Element::S32 => add_integers(tile, panels, slots.len(), self.shape.accumulation),
                    _ => bail_out = bail_out | add_floats(tile, panels, slots.len(), self.order.format),
                }
            }
        }
        for (index, tile) in tiles.iter_mut().enumerate() {
            if self.order.adds_c_last {
                let sums = *tile;
                self.read_addends(registers, index, tile);
                for (addend, sum) in tile.iter_mut().zip(sums) {
                    let total = sum.as_floats() + addend.as_floats();
                    *addend = total.bits();
                    bail_out = bail_out | total.is_not_finite();
                }
            }
            write_results(registers, index, tile, d);
        }
        !bail_out.any()
    }

    /// A tile of C. Halves are widened.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn read_addends(&self, registers: &impl Registers, index: usize, tile: &mut Tile) {
        let register = |index: usize| quarters(registers.input(self.first_addend + index));
        let (even, odd) = if self.shape.elements[3] == Element::F16 {
            let pairs = register(index);
            (each(pairs, |part| part.widen_half().bits()), each(pairs, |part| (part >> 16).widen_half().bits()))
        } else {
            (register(2 * index), register(2 * index + 1))
        };
        for (quarter, rows) in tile.as_chunks_mut().0.iter_mut().enumerate() {
            *rows = even[quarter].swap_halves(odd[quarter]);
        }
    }
}

/// Hands out a tile of D, whose elements have this type.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn write_results(registers: &mut impl Registers, index: usize, tile: &Tile, element: Element) {
    let mut even = [Words::splat(0); 4];
    let mut odd = [Words::splat(0); 4];
    for quarter in 0..4 {
        [even[quarter], odd[quarter]] = tile[2 * quarter].swap_halves(tile[2 * quarter + 1]);
        if element == Element::F16 {
            even[quarter] = even[quarter].as_floats().to_half() | odd[quarter].as_floats().to_half() << 16;
        }
    }
    if element == Element::F16 {
        fill(registers.output(index), even);
    } else {
        fill(registers.output(2 * index), even);
        fill(registers.output(2 * index + 1), odd);
    }
}
