//! The reference for every MMA of 32-bit registers: collects the matrices from a warp's fragments, multiplies them, and
//! distributes D.

use understudy_ir::LANES;
use understudy_ir::matrix::{Accumulation, Element, Fragment, MatrixLayout, MatrixRole, MmaForm, MmaShape};

use super::dot;
use super::registers::Registers;

pub struct FragmentLayouts {
    a: FragmentLayout,
    b: FragmentLayout,
    c: FragmentLayout,
    d: FragmentLayout,
}

impl FragmentLayouts {
    pub fn new(shape: MmaShape) -> FragmentLayouts {
        let [d, a, b, c] = shape.fragments().map(|fragment| FragmentLayout::new(shape.form, fragment));
        FragmentLayouts { a, b, c, d }
    }
}

pub fn multiply(warp: &mut impl Registers, shape: MmaShape, FragmentLayouts { a, b, c, d }: &FragmentLayouts) {
    let [m, n, k] = [shape.m, shape.n, shape.k].map(usize::from);
    let left = a.collect(warp, 0);
    let right = b.collect(warp, a.registers);
    let mut sums = c.collect(warp, a.registers + b.registers);
    match shape.form {
        MmaForm::Mma | MmaForm::Wmma => multiply_add(shape, [n, k], &left, &right, &mut sums),
        MmaForm::QuadPairs { .. } => {
            for ((left, right), sums) in left.chunks(m * k).zip(right.chunks(k * n)).zip(sums.chunks_mut(m * n)) {
                multiply_add(shape, [n, k], left, right, sums);
            }
        }
        // Each row of A meets only the rows of B that it has elements for.
        MmaForm::Sparse { selector } => {
            let indices = warp.input(a.registers + b.registers + c.registers);
            for (row, (left, sums)) in left.chunks(k / 2).zip(sums.chunks_mut(n)).enumerate() {
                let columns = (0..k / 2).map(|held| sparse_column(indices, a.fragment, selector.into(), row, held));
                let right: Vec<u32> = columns.flat_map(|column| &right[column * n..][..n]).copied().collect();
                multiply_add(shape, [n, k / 2], left, &right, sums);
            }
        }
    }
    d.distribute(warp, &sums);
}

/// How a matrix that is stored by rows, an element to a word, lies in the warp's registers.
struct FragmentLayout {
    fragment: Fragment,
    registers: usize,
    element_bits: u32,
    /// Those that each lane holds.
    elements: Vec<HeldElement>,
}

struct HeldElement {
    register: usize,
    /// Its lowest bit in the register.
    shift: u32,
    /// Its index in the matrix, for each lane.
    indices: [u16; LANES],
}

impl FragmentLayout {
    fn new(form: MmaForm, fragment: Fragment) -> FragmentLayout {
        let matrix_index = |lane, index| {
            let (row, column) = match (form, fragment.role) {
                (MmaForm::QuadPairs { a: major, .. }, MatrixRole::A) | (MmaForm::QuadPairs { b: major, .. }, _) => {
                    quad_position(fragment, major, lane, index)
                }
                _ => fragment.position(lane, index),
            };
            (row * fragment.columns + column) as u16
        };
        let per_register = fragment.element.per_register();
        let element_bits = fragment.element.bits() as u32;
        let element = |index: usize| HeldElement {
            register: index / per_register,
            shift: (index % per_register) as u32 * element_bits,
            indices: std::array::from_fn(|lane| matrix_index(lane, index)),
        };
        let elements = (0..fragment.elements()).map(element).collect();
        FragmentLayout { fragment, registers: fragment.registers(), element_bits, elements }
    }

    /// The matrix whose registers start at argument `first`.
    fn collect(&self, warp: &impl Registers, first: usize) -> Vec<u32> {
        let mask = u32::MAX >> (u32::BITS - self.element_bits);
        let mut matrix = vec![0; self.elements.len() * LANES];
        for element in &self.elements {
            let words = warp.input(first + element.register);
            for lane in 0..LANES {
                matrix[usize::from(element.indices[lane])] = words[lane] >> element.shift & mask;
            }
        }
        matrix
    }

    fn distribute(&self, warp: &mut impl Registers, matrix: &[u32]) {
        for in_register in self.elements.chunks(self.elements.len() / self.registers) {
            let mut words = [0; LANES];
            for element in in_register {
                for lane in 0..LANES {
                    words[lane] |= matrix[usize::from(element.indices[lane])] << element.shift;
                }
            }
            *warp.output(in_register[0].register) = words;
        }
    }
}

/// Lanes `4q` to `4q + 3` and the four that are 16 further on make MMA `q` of `m8n8k4`. The four matrices are stacked.
fn quad_position(fragment: Fragment, major: MatrixLayout, lane: usize, index: usize) -> (usize, usize) {
    let in_quad = lane % 4;
    let upper = lane / 16 * 4;
    let (row, column) = match (fragment.role, major) {
        (MatrixRole::C, _) if fragment.element == Element::F32 => {
            (upper + (lane & 1) + (index & 2), (index & 5) + (lane & 2))
        }
        (MatrixRole::C, _) | (MatrixRole::A, MatrixLayout::Row) => (upper + in_quad, index),
        (MatrixRole::A, MatrixLayout::Column) => (upper + index, in_quad),
        (MatrixRole::B, MatrixLayout::Row) => (in_quad, upper + index),
        (MatrixRole::B, MatrixLayout::Column) => (index, upper + in_quad),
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
    let unit = held * bits / unit_bits;
    let units = a.columns * bits / unit_bits;
    // The lanes of a group serve rows `group` and `group + 8`. With wide units a word has half for each.
    let (word, field) =
        if unit_bits == 16 { (unit / 8, row / 8 * 8 + unit % 8) } else { (unit / 16 * 2 + row / 8, unit % 16) };
    let lane = row % 8 * 4 + (selector * units / 8 + word) % 4;
    let index = (indices[lane] >> (2 * field) & 3) as usize;
    (unit / 2 * 4 + index) * unit_bits / bits + held % (unit_bits / bits).max(1)
}

fn multiply_add(shape: MmaShape, [n, k]: [usize; 2], left: &[u32], right: &[u32], sums: &mut [u32]) {
    let [d, a, b, _] = shape.elements;
    if d != Element::S32 {
        return dot::multiply_add(shape, [n, k], left, right, sums);
    }
    let left = integers(left, a);
    let right = integers(right, b);
    let mut totals = vec![0; n];
    for (row, sums) in left.chunks(k).zip(sums.chunks_mut(n)) {
        totals.fill(0);
        for (&x, others) in row.iter().zip(right.chunks(n)) {
            for (total, &y) in totals.iter_mut().zip(others) {
                *total += if shape.accumulation == Accumulation::Xor { x ^ y } else { x.wrapping_mul(y) };
            }
        }
        let add = if shape.accumulation == Accumulation::Saturating { i32::saturating_add } else { i32::wrapping_add };
        for (sum, &total) in sums.iter_mut().zip(&totals) {
            *sum = add(*sum as i32, total) as u32;
        }
    }
}

/// Sign-extends the elements that are signed.
fn integers(matrix: &[u32], element: Element) -> Vec<i32> {
    let spare = if matches!(element, Element::S8 | Element::S4) { 32 - element.bits() } else { 0 };
    matrix.iter().map(|&bits| (bits << spare) as i32 >> spare).collect()
}
