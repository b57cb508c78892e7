//! The tensor cores' matrix product: collects the matrices from a warp's registers, multiplies, and hands D back.

use understudy_ir::LANES;
use understudy_ir::matrix::{Element, Form, Fragment, Major, Product, Role, Sum};

use super::{Call, dot};

pub(super) fn multiply(call: &mut Call, product: Product) {
    let [d, a, b, c] = product.fragments();
    let [m, n, k] = [product.m, product.n, product.k].map(usize::from);
    let left = collect(call, product.form, a, 0);
    let right = collect(call, product.form, b, a.registers());
    let mut sums = collect(call, product.form, c, a.registers() + b.registers());
    match product.form {
        Form::Mma | Form::Wmma => multiply_add(product, [m, n, k], &left, &right, &mut sums),
        Form::Quads { .. } => {
            for ((left, right), sums) in left.chunks(m * k).zip(right.chunks(k * n)).zip(sums.chunks_mut(m * n)) {
                multiply_add(product, [m, n, k], left, right, sums);
            }
        }
        // Each row of A meets only the rows of B that it has elements for.
        Form::Sparse { selector } => {
            for (row, (left, sums)) in left.chunks(k / 2).zip(sums.chunks_mut(n)).enumerate() {
                let columns = (0..k / 2).map(|held| sparse_column(call, a, selector.into(), row, held));
                let right: Vec<u32> = columns.flat_map(|column| &right[column * n..][..n]).copied().collect();
                multiply_add(product, [1, n, k / 2], left, &right, sums);
            }
        }
    }
    let (per_register, bits) = (d.element.per_register(), d.element.bits());
    let places = Places::new(product.form, d);
    for lane in call.lanes() {
        for (register, offsets) in places.elements.chunks(per_register).enumerate() {
            let parts = offsets.iter().rev().map(|offset| u64::from(sums[places.lanes[lane] + offset]));
            call.set_result(register, lane, parts.fold(0, |word, part| word << bits | part));
        }
    }
}

/// Where a lane's elements are in a matrix stored by rows: the sum of a part for the lane and one for the element.
struct Places {
    lanes: [usize; LANES],
    elements: Vec<usize>,
}

impl Places {
    fn new(form: Form, fragment: Fragment) -> Places {
        let place = |lane, index| {
            let (row, column) = match form {
                Form::Quads { a, b } => {
                    quad_position(fragment, if fragment.role == Role::A { a } else { b }, lane, index)
                }
                _ => fragment.position(lane, index),
            };
            row * fragment.columns + column
        };
        let elements = (0..fragment.elements()).map(|index| place(0, index)).collect();
        Places { lanes: std::array::from_fn(|lane| place(lane, 0)), elements }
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

/// The matrix whose registers start at argument `first`, by rows.
fn collect(call: &Call, form: Form, fragment: Fragment, first: usize) -> Vec<u32> {
    let (places, bits) = (Places::new(form, fragment), fragment.element.bits());
    let mut matrix = vec![0; fragment.rows * fragment.columns];
    for (register, offsets) in places.elements.chunks(fragment.element.per_register()).enumerate() {
        for lane in call.lanes() {
            let word = call.arg(first + register, lane);
            for (slot, offset) in offsets.iter().enumerate() {
                matrix[places.lanes[lane] + offset] = (word >> (slot * bits) & ((1 << bits) - 1)) as u32;
            }
        }
    }
    matrix
}

/// The column of the whole A in which element `held` of a row lies.
///
/// The row is cut into chunks of four units, of which two are held, and two bits name each of those. A unit is one
/// element, but half of a `tf32` and two 4-bit ones.
fn sparse_column(call: &Call, a: Fragment, selector: usize, row: usize, held: usize) -> usize {
    let bits = a.element.bits();
    let unit_bits = bits.clamp(8, 16);
    let (unit, units) = (held * bits / unit_bits, a.columns * bits / unit_bits);
    // The lanes of a group serve rows `group` and `group + 8`. With wide units a word has half for each.
    let (word, field) =
        if unit_bits == 16 { (unit / 8, row / 8 * 8 + unit % 8) } else { (unit / 16 * 2 + row / 8, unit % 16) };
    let lane = row % 8 * 4 + (selector * units / 8 + word) % 4;
    let index = (call.arg(call.args() - 1, lane) >> (2 * field) & 3) as usize;
    (unit / 2 * 4 + index) * unit_bits / bits + held % (unit_bits / bits).max(1)
}

fn multiply_add(product: Product, [m, n, k]: [usize; 3], left: &[u32], right: &[u32], sums: &mut [u32]) {
    let [d, a, b, c] = product.elements;
    if d != Element::S32 {
        let product = dot::Product { m, n, k, a, b, c, d, is_wmma: product.form == Form::Wmma };
        return dot::multiply_add(&product, left, right, sums);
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
