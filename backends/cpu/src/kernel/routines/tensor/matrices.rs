//! The definition of every product of 32-bit registers: collects the matrices from a warp's registers, multiplies, and
//! hands D back.

use understudy_ir::LANES;
use understudy_ir::matrix::{Element, Form, Fragment, Major, MmaShape, Role, Sum};

use super::{Registers, dot};

/// The layouts of D, A, B and C.
pub fn layouts(product: MmaShape) -> [Layout; 4] {
    product.fragments().map(|fragment| Layout::new(product.form, fragment))
}

pub fn multiply(warp: &mut impl Registers, product: MmaShape, [d, a, b, c]: &[Layout; 4]) {
    let [m, n, k] = [product.m, product.n, product.k].map(usize::from);
    let (left, right) = (a.collect(warp, 0), b.collect(warp, a.registers));
    let mut sums = c.collect(warp, a.registers + b.registers);
    match product.form {
        Form::Mma | Form::Wmma => multiply_add(product, [n, k], &left, &right, &mut sums),
        Form::Quads { .. } => {
            for ((left, right), sums) in left.chunks(m * k).zip(right.chunks(k * n)).zip(sums.chunks_mut(m * n)) {
                multiply_add(product, [n, k], left, right, sums);
            }
        }
        // Each row of A meets only the rows of B that it has elements for.
        Form::Sparse { selector } => {
            let indices = warp.input(a.registers + b.registers + c.registers);
            for (row, (left, sums)) in left.chunks(k / 2).zip(sums.chunks_mut(n)).enumerate() {
                let columns = (0..k / 2).map(|held| sparse_column(indices, a.fragment, selector.into(), row, held));
                let right: Vec<u32> = columns.flat_map(|column| &right[column * n..][..n]).copied().collect();
                multiply_add(product, [n, k / 2], left, &right, sums);
            }
        }
    }
    d.distribute(warp, &sums);
}

/// How a matrix that is stored by rows, an element to a word, lies in the warp's registers.
pub struct Layout {
    fragment: Fragment,
    registers: usize,
    bits: u32,
    /// For each of a lane's elements: its register, its lowest bit there, and its place in the matrix in each lane.
    elements: Vec<(usize, u32, [u16; LANES])>,
}

impl Layout {
    fn new(form: Form, fragment: Fragment) -> Layout {
        let place = |lane, index| {
            let (row, column) = match (form, fragment.role) {
                (Form::Quads { a: major, .. }, Role::A) | (Form::Quads { b: major, .. }, _) => {
                    quad_position(fragment, major, lane, index)
                }
                _ => fragment.position(lane, index),
            };
            (row * fragment.columns + column) as u16
        };
        let (per_register, bits) = (fragment.element.per_register(), fragment.element.bits() as u32);
        let element = |index: usize| {
            (index / per_register, (index % per_register) as u32 * bits, std::array::from_fn(|lane| place(lane, index)))
        };
        Layout {
            fragment,
            registers: fragment.registers(),
            bits,
            elements: (0..fragment.elements()).map(element).collect(),
        }
    }

    /// The matrix whose registers start at argument `first`.
    fn collect(&self, warp: &impl Registers, first: usize) -> Vec<u32> {
        let (mut matrix, mask) = (vec![0; self.elements.len() * LANES], u32::MAX >> (32 - self.bits));
        for (register, shift, places) in &self.elements {
            let words = warp.input(first + register);
            for lane in 0..LANES {
                matrix[usize::from(places[lane])] = words[lane] >> shift & mask;
            }
        }
        matrix
    }

    fn distribute(&self, warp: &mut impl Registers, matrix: &[u32]) {
        for elements in self.elements.chunks(self.elements.len() / self.registers) {
            let mut words = [0; LANES];
            for (_, shift, places) in elements {
                for lane in 0..LANES {
                    words[lane] |= matrix[usize::from(places[lane])] << shift;
                }
            }
            *warp.output(elements[0].0) = words;
        }
    }
}

/// Lanes `4q` to `4q + 3` and the four that are 16 further on make product `q`. The four matrices are stacked.
fn quad_position(fragment: Fragment, major: Major, lane: usize, index: usize) -> (usize, usize) {
    let (place, upper) = (lane % 4, lane / 16 * 4);
    let (row, column) = match (fragment.role, major) {
        (Role::C, _) if fragment.element == Element::F32 => {
            (upper + (lane & 1) + (index & 2), (index & 5) + (lane & 2))
        }
        (Role::C, _) | (Role::A, Major::Row) => (upper + place, index),
        (Role::A, Major::Column) => (upper + index, place),
        (Role::B, Major::Row) => (place, upper + index),
        (Role::B, Major::Column) => (index, upper + place),
    };
    (lane / 4 % 4 * (fragment.rows / 4) + row, column)
}

/// The column of the whole A in which element `held` of a row lies.
///
/// The row is cut into chunks of four units, of which two are held, and two bits name each of those. A unit is one
/// element, but half of a `tf32` and two 4-bit ones.
fn sparse_column(indices: &[u32; LANES], a: Fragment, selector: usize, row: usize, held: usize) -> usize {
    let bits = a.element.bits();
    let unit_bits = bits.clamp(8, 16);
    let (unit, units) = (held * bits / unit_bits, a.columns * bits / unit_bits);
    // The lanes of a group serve rows `group` and `group + 8`. With wide units a word has half for each.
    let (word, field) =
        if unit_bits == 16 { (unit / 8, row / 8 * 8 + unit % 8) } else { (unit / 16 * 2 + row / 8, unit % 16) };
    let lane = row % 8 * 4 + (selector * units / 8 + word) % 4;
    let index = (indices[lane] >> (2 * field) & 3) as usize;
    (unit / 2 * 4 + index) * unit_bits / bits + held % (unit_bits / bits).max(1)
}

fn multiply_add(product: MmaShape, [n, k]: [usize; 2], left: &[u32], right: &[u32], sums: &mut [u32]) {
    let [d, a, b, _] = product.elements;
    if d != Element::S32 {
        return dot::multiply_add(product, [n, k], left, right, sums);
    }
    let (left, right) = (integers(left, a), integers(right, b));
    let mut totals = vec![0; n];
    for (row, sums) in left.chunks(k).zip(sums.chunks_mut(n)) {
        totals.fill(0);
        for (&x, others) in row.iter().zip(right.chunks(n)) {
            for (total, &y) in totals.iter_mut().zip(others) {
                *total += if product.sum == Sum::Xor { x ^ y } else { x.wrapping_mul(y) };
            }
        }
        let add = if product.sum == Sum::Saturating { i32::saturating_add } else { i32::wrapping_add };
        sums.iter_mut().zip(&totals).for_each(|(sum, &total)| *sum = add(*sum as i32, total) as u32);
    }
}

fn integers(matrix: &[u32], element: Element) -> Vec<i32> {
    let spare = if matches!(element, Element::S8 | Element::S4) { 32 - element.bits() } else { 0 };
    matrix.iter().map(|&bits| (bits << spare) as i32 >> spare).collect()
}
