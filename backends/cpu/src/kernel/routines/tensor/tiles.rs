//! Dense products in vector registers, eight by eight, with the bits that [`dot`] defines.
//!
//! One register of a warp holds a tile of eight lines, each in a group of four lanes, and the adder does not mind the
//! order of its terms. So nothing is collected into matrices: the left factor is read where it lies, a number at a time,
//! and the right one is only turned so that a vector runs across its lines. That leaves the even lines in the lower half
//! of the vector and the odd ones in the upper, which is how two registers hold a row of C.
//!
//! Products are exact in an `f32`, and converting one to an integer cuts it as the adder does. That fails near the
//! limits of the format, so a product with an infinity, a NaN or an extreme exponent is left to the definition.

use understudy_ir::LANES;
use understudy_ir::matrix::{Element, Form, Fragment, Major, MmaShape, Role, Sum};

use super::Registers;
use super::dot::{self, KEPT_BITS, Method};
use crate::kernel::routines::vector::{self, Floats, Words};

/// Added to a factor's exponent, so that 0 can stand for that of zero.
const OFFSET: i32 = 1024;
/// The exponents under which products can be lined up without leaving the normal numbers.
const SAFE_TOPS: [i32; 2] = [-100, 120];
/// The most numbers of one tile that a lane brings to a pass.
const MAX_SLOTS: usize = 8;

/// The eight rows of a tile of sums.
type Tile = [Words; 8];

/// Where one of a lane's numbers lies: which of a tile's registers, and the lowest bit there.
type Slot = (usize, i32);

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

/// How to compute one kind of product, and room to do so. It exists only on a CPU that can.
pub struct Tiles {
    product: MmaShape,
    method: Method,
    passes: Vec<Vec<Slot>>,
    /// A and B, or B and A where D is held transposed.
    factors: [Factor; 2],
    first_addend: usize,
    /// The panels of the two factors that make each tile of D.
    pairs: Vec<[usize; 2]>,
}

impl Factor {
    fn new(fragment: Fragment, first: usize) -> Factor {
        let mut registers =
            vec![Vec::new(); if fragment.role == Role::A { fragment.rows } else { fragment.columns } / 8];
        for register in 0..fragment.registers() {
            let (row, column) = fragment.position(0, register * fragment.element.per_register());
            registers[if fragment.role == Role::A { row } else { column } / 8].push(first + register);
        }
        Factor { element: fragment.element, panels: vec![Panel::default(); registers.len()], registers }
    }

    /// Fills the panels. The result is true in some lane if a number is not finite.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn decode<const TURN: bool>(&mut self, registers: &impl Registers, slots: &[Slot]) -> Words {
        let (element, mut largest) = (self.element, Words::splat(0));
        let bits = element.bits() as i32;
        for (panel, indices) in self.panels.iter_mut().zip(&self.registers) {
            for (at, &(register, shift)) in slots.iter().enumerate() {
                let words = quarters(registers.input(indices[register]));
                let words = if TURN { Words::transpose(words) } else { words };
                let values = &mut panel.values[at];
                let floats = match element {
                    Element::S8 | Element::S4 => {
                        let signed = |words: Words, shift: i32| (words >> shift).sign_extend(bits);
                        fill(values, each(words, |it| signed(it, shift) & 0xffff | signed(it, shift + 16) << 16));
                        continue;
                    }
                    Element::U8 | Element::U4 => {
                        fill(values, each(words, |it| (it >> shift) & ((0x1_0001 << bits) - 0x1_0001)));
                        continue;
                    }
                    Element::TF32 => each(words, |it| it & !0x1fff),
                    Element::BF16 => each(words, |it| it >> shift << 16),
                    Element::F16 => each(words, |it| (it >> shift).widen_half().bits()),
                    Element::E5M2 => each(words, |it| (it >> shift << 8).widen_half().bits()),
                    _ => each(words, |it| {
                        let size = it >> shift & 0x7f;
                        let half = (it >> shift & 0x80) << 8 | size << 7;
                        (half.widen_half() * 256.0).bits() | size.equals(Words::splat(0x7f))
                    }),
                };
                fill(values, floats);
                floats.iter().for_each(|it| largest = largest.max(it.as_floats().magnitude()));
                let mut exponents = each(floats, |it| exponent(it.as_floats(), element, OFFSET));
                let pairs = &mut panel.exponents[at / 2];
                if at % 2 == 1 {
                    exponents.iter_mut().zip(quarters(pairs)).for_each(|(high, low)| *high = *high << 16 | low);
                }
                fill(pairs, exponents);
            }
        }
        largest.as_floats().is_not_finite()
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn each([a, b, c, d]: [Words; 4], function: impl Fn(Words) -> Words) -> [Words; 4] {
    [function(a), function(b), function(c), function(d)]
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn quarters(row: &[u32; LANES]) -> [Words; 4] {
    let eights = row.as_chunks().0;
    [Words::new(eights[0]), Words::new(eights[1]), Words::new(eights[2]), Words::new(eights[3])]
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn fill(row: &mut [u32; LANES], quarters: [Words; 4]) {
    for (eight, words) in row.as_chunks_mut().0.iter_mut().zip(quarters) {
        *eight = words.array();
    }
}

/// The exponent that the adder sees, plus `offset`. For zero it is 0.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn exponent(value: Floats, format: Element, offset: i32) -> Words {
    let size = value.magnitude();
    ((size >> 23).at_least(dot::least_exponent(format) + 127) + (offset - 127)).times_sign(size)
}

/// Folds the pairs of numbers that meet in each row of a tile into that row.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn meet(tile: &mut Tile, [left, right]: [&[[u32; LANES]]; 2], fold: impl Fn(usize, Words, Words, Words) -> Words) {
    for (left, right) in left.iter().zip(right) {
        for place in 0..4 {
            let across = Words::new(right.as_chunks().0[place]);
            for (row, sum) in tile.iter_mut().enumerate() {
                *sum = fold(row, *sum, Words::splat(left[row * 4 + place] as i32), across);
            }
        }
    }
}

/// One pass through the adder. The result is true in some lane if the sums are not to be trusted.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_floats(sums: &mut Tile, [left, right]: [&Panel; 2], slots: usize, format: Element) -> Words {
    let zeros = [Words::splat(0); 8];
    let (mut tops, mut scales, mut totals, mut doubt) = (zeros, zeros, zeros, zeros[0]);
    let pairs = slots.div_ceil(2);
    meet(&mut tops, [&left.exponents[..pairs], &right.exponents], |_, top, a, b| top.max_pairs(a.add_pairs(b)));
    let [least, most] = SAFE_TOPS;
    for row in 0..8 {
        let of_products = (tops[row] & 0xffff).max(tops[row] >> 16);
        let top = of_products.max(exponent(sums[row].as_floats(), format, 2 * OFFSET)) - 2 * OFFSET;
        // Further down, every term is zero.
        let is_tiny = (top + OFFSET / 2).is_up_to(OFFSET / 2 + least - 1);
        doubt = doubt | is_tiny | top.exceeds(Words::splat(most));
        scales[row] = (Words::splat(127 + KEPT_BITS) - top.at_least(dot::lowest_top(format).max(least))) << 23;
    }
    meet(&mut totals, [&left.values[..slots], &right.values], |row, total, a, b| {
        total + (a.as_floats() * b.as_floats() * scales[row].as_floats()).truncate()
    });
    for row in 0..8 {
        // Sixteen products fit a word, but the addend can be too much.
        let (products, addend) = (totals[row], (sums[row].as_floats() * scales[row].as_floats()).truncate());
        let total = products + addend;
        let size = total.abs();
        doubt = doubt | (total ^ products) & (total ^ addend) | size;
        // Without the first bit that is dropped, rounding to nearest truncates.
        let mut cut = size.without(size >> 24).times_sign(total).to_floats();
        if format == Element::F16 {
            cut = (cut.bits() | Words::splat(1).without(cut.truncate().equals(total))).as_floats();
        }
        let sum = cut * (Words::splat(254 << 23) - scales[row]).as_floats();
        sums[row] = if format == Element::F16 { sum.to_half().widen_half() + 0.0 } else { sum }.bits();
    }
    doubt
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_integers(sums: &mut Tile, [left, right]: [&Panel; 2], slots: usize, how: Sum) {
    let mut totals = [Words::splat(0); 8];
    meet(&mut totals, [&left.values[..slots], &right.values], |_, total, a, b| total + a.dot_pairs(b));
    for (sum, total) in sums.iter_mut().zip(totals) {
        let wrapped = *sum + total;
        let overflowed = ((wrapped ^ *sum) & (wrapped ^ total)).shift_signed(31);
        *sum = if how == Sum::Saturating {
            overflowed.select(total.shift_signed(31) ^ i32::MAX, wrapped)
        } else {
            wrapped
        };
    }
}

impl Tiles {
    /// `None` if this CPU or this kind of product needs the definition.
    pub fn new(product: MmaShape) -> Option<Tiles> {
        let [d, a, b, _] = product.fragments();
        if !vector::is_available() || !matches!(product.form, Form::Mma | Form::Wmma) || a.element == Element::B1 {
            return None;
        }
        let (method, run) = (Method::new(product, product.k.into()), a.run());
        // The first lane of a group stands for all four. Integers go in pairs, one from each half of a word.
        let taken = if d.element == Element::S32 { run / 2 } else { run };
        let slots = |depths: &Vec<usize>| {
            let first_lanes = depths.iter().filter(|&depth| depth % (4 * run) < taken);
            first_lanes.map(|depth| (depth / (4 * run), (depth % run * a.element.bits()) as i32)).collect()
        };
        let mut factors = [Factor::new(a, 0), Factor::new(b, a.registers())];
        let places = (0..d.elements()).step_by(2).map(|index| d.position(0, index));
        let mut pairs: Vec<[usize; 2]> = places.map(|(row, column)| [row / 8, column / 8]).collect();
        if d.major() == Major::Column {
            factors.reverse();
            pairs.iter_mut().for_each(|pair| pair.reverse());
        }
        let passes = method.passes.iter().map(slots).collect();
        Some(Tiles { product, method, passes, factors, first_addend: a.registers() + b.registers(), pairs })
    }

    /// Whether it could. If not, the results hold rubbish.
    pub fn multiply(&mut self, registers: &mut impl Registers) -> bool {
        // SAFETY: `new` found that the CPU has these instructions.
        unsafe { self.run(registers) }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn run(&mut self, registers: &mut impl Registers) -> bool {
        let (d, mut doubt) = (self.product.elements[0], Words::splat(0));
        let mut tiles = [[Words::splat(0); 8]; 4];
        let tiles = &mut tiles[..self.pairs.len()];
        if !self.method.adds_last {
            tiles.iter_mut().enumerate().for_each(|(index, tile)| self.read_addends(registers, index, tile));
        }
        for slots in &self.passes {
            let [left, right] = &mut self.factors;
            doubt = doubt | left.decode::<false>(registers, slots) | right.decode::<true>(registers, slots);
            for (tile, &[row, column]) in tiles.iter_mut().zip(&self.pairs) {
                let panels = [&left.panels[row], &right.panels[column]];
                match d {
                    Element::S32 => add_integers(tile, panels, slots.len(), self.product.sum),
                    _ => doubt = doubt | add_floats(tile, panels, slots.len(), self.method.format),
                }
            }
        }
        for (index, tile) in tiles.iter_mut().enumerate() {
            if self.method.adds_last {
                let sums = *tile;
                self.read_addends(registers, index, tile);
                for (addend, sum) in tile.iter_mut().zip(sums) {
                    let total = sum.as_floats() + addend.as_floats();
                    (*addend, doubt) = (total.bits(), doubt | total.is_not_finite());
                }
            }
            let (mut even, mut odd) = ([doubt; 4], [doubt; 4]);
            for quarter in 0..4 {
                [even[quarter], odd[quarter]] = tile[2 * quarter].swap_halves(tile[2 * quarter + 1]);
                if d == Element::F16 {
                    even[quarter] = even[quarter].as_floats().to_half() | odd[quarter].as_floats().to_half() << 16;
                }
            }
            if d == Element::F16 {
                fill(registers.output(index), even);
            } else {
                fill(registers.output(2 * index), even);
                fill(registers.output(2 * index + 1), odd);
            }
        }
        !doubt.any()
    }

    /// A tile of C. Halves are widened.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn read_addends(&self, registers: &impl Registers, index: usize, tile: &mut Tile) {
        let register = |index: usize| quarters(registers.input(self.first_addend + index));
        let (even, odd) = if self.product.elements[3] == Element::F16 {
            let pairs = register(index);
            (each(pairs, |it| it.widen_half().bits()), each(pairs, |it| (it >> 16).widen_half().bits()))
        } else {
            (register(2 * index), register(2 * index + 1))
        };
        for (quarter, rows) in tile.as_chunks_mut().0.iter_mut().enumerate() {
            *rows = even[quarter].swap_halves(odd[quarter]);
        }
    }
}
