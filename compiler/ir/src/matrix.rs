//! The matrices of the MMA (matrix multiply-accumulate) instructions, and how a warp's registers hold them.
//!
//! PTX fixes the fragment layouts of `mma` and leaves those of `wmma` open. Here `wmma` uses `mma`'s, tile by tile, as
//! the hardware does; `m8n32` is `m32n8` transposed.
//!
//! Lanes form eight groups of four. The group (`lane / 4`, the manual's `groupID`) picks a row of A, C and D or a column
//! of B. The lane's index in its group (`lane % 4`, `threadID_in_group`) picks a *run* of adjacent elements along that
//! row or column. So the warp's runs cover a *tile* of eight rows or columns, and a lane holds one run of each tile.
//!
//! For example, A of `mma.m16n8k16` on `f16` has runs of two elements and four tiles of 8 by 8. Lane 6 is number 2 in
//! group 1, and its elements `a0` to `a7` are:
//!
//! ```text
//!             columns 4, 5     columns 12, 13
//! row 1       a0 a1 (tile 0)   a4 a5 (tile 2)
//! row 9       a2 a3 (tile 1)   a6 a7 (tile 3)
//! ```

use crate::Space;
use serde::{Deserialize, Serialize};

/// The lanes in a group.
pub(crate) const GROUP_LANES: usize = 4;
/// The rows or columns of a tile: one for each group.
pub(crate) const TILE_LINES: usize = crate::LANES / GROUP_LANES;

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Element {
    F16,
    BF16,
    TF32,
    E4M3,
    E5M2,
    F32,
    F64,
    S32,
    S8,
    U8,
    S4,
    U4,
    B1,
}

impl Element {
    #[inline]
    pub fn bits(self) -> usize {
        match self {
            Element::B1 => 1,
            Element::S4 | Element::U4 => 4,
            Element::S8 | Element::U8 | Element::E4M3 | Element::E5M2 => 8,
            Element::F16 | Element::BF16 => 16,
            Element::TF32 | Element::F32 | Element::S32 => 32,
            Element::F64 => 64,
        }
    }

    /// How many one register holds.
    pub fn per_register(self) -> usize {
        (32 / self.bits()).max(1)
    }
}

/// The part that a matrix plays in `D = A * B + C`. D is laid out like C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatrixRole {
    A,
    B,
    C,
}

/// Row-major or column-major: PTX's `.row` and `.col`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MatrixLayout {
    Row,
    Column,
}

/// A matrix spread over a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub role: MatrixRole,
    pub rows: usize,
    pub columns: usize,
    pub element: Element,
}

impl Fragment {
    /// How many elements each lane holds.
    pub fn elements(self) -> usize {
        self.rows * self.columns / crate::LANES
    }

    /// How many registers each lane needs for them.
    pub fn registers(self) -> usize {
        self.elements() / self.element.per_register()
    }

    /// Whether this is B or C of `m8n32`. Its A is the same either way.
    fn is_transposed(self) -> bool {
        self.role != MatrixRole::A && self.columns == 32
    }

    /// The direction in which a lane holds adjacent elements.
    pub fn major(self) -> MatrixLayout {
        if self.role == MatrixRole::B || self.is_transposed() { MatrixLayout::Column } else { MatrixLayout::Row }
    }

    /// The length of a run: how many adjacent elements a lane holds.
    pub fn run(self) -> usize {
        if self.role == MatrixRole::C { 2 } else { self.element.per_register() }
    }

    /// The row and column of a lane's element number `index`.
    pub fn position(self, lane: usize, index: usize) -> (usize, usize) {
        if self.is_transposed() {
            let role = if self.role == MatrixRole::B { MatrixRole::A } else { MatrixRole::C };
            let (column, row) = Fragment { role, rows: self.columns, columns: self.rows, ..self }.position(lane, index);
            return (row, column);
        }
        let run = self.run();
        let tile = index / run;
        let tile_length = GROUP_LANES * run;
        // Within the tile: which row (for B, which column), and how far along it.
        let line = lane / GROUP_LANES;
        let along = lane % GROUP_LANES * run + index % run;
        match self.role {
            // Tiles go down a band of up to 16 rows, then along it, and then on to the next band.
            MatrixRole::A => {
                let tiles_down = (self.rows / TILE_LINES).min(2);
                let tiles_along = self.columns / tile_length;
                let band = tile / (tiles_down * tiles_along);
                let tile_row = 2 * band + tile % tiles_down;
                let tile_column = tile / tiles_down % tiles_along;
                (tile_row * TILE_LINES + line, tile_column * tile_length + along)
            }
            // Tiles go down the whole matrix first.
            MatrixRole::B => {
                let tiles_down = self.rows / tile_length;
                (tile % tiles_down * tile_length + along, tile / tiles_down * TILE_LINES + line)
            }
            MatrixRole::C => {
                let tiles_down = self.rows / TILE_LINES;
                (tile % tiles_down * TILE_LINES + line, tile / tiles_down * tile_length + along)
            }
        }
    }
}

/// An `ldmatrix`: loads tiles, each of eight rows of 16 bytes, into a register for each.
///
/// Lanes 0 to 7 of the first argument give the addresses of the first tile's rows, lanes 8 to 15 those of the second,
/// and so on. So each argument serves four tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatrixLoad {
    /// `Shared`, or a space with 64-bit addresses.
    pub space: Space,
    /// `.trans`: the elements have 16 bits, and a group of lanes gets a column of them.
    pub transposed: bool,
    /// The addresses must be multiples of this.
    pub alignment: u8,
}

/// Which instruction a [`MmaShape`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MmaForm {
    Mma,
    Wmma,
    /// `mma.sp`: A holds half of its columns, and a last argument, the sparsity metadata, says which. The sparsity
    /// `selector` picks the lanes whose metadata counts.
    Sparse {
        selector: u8,
    },
    /// `mma.m8n8k4` on `f16`: four separate products, each in a quad pair (eight lanes), with layouts of their own.
    QuadPairs {
        a: MatrixLayout,
        b: MatrixLayout,
    },
}

/// How integer products are made and summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Accumulation {
    /// The sum wraps.
    Wrapping,
    /// `.satfinite`
    Saturating,
    /// `.xor.popc` on single bits: exclusive or takes the place of multiplication.
    Xor,
}

/// `D = A * B + C`, where A has `m` rows and `k` columns, and B has `n` columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MmaShape {
    pub m: u16,
    pub n: u16,
    pub k: u16,
    /// The elements of D, A, B and C, in PTX's order.
    pub elements: [Element; 4],
    pub form: MmaForm,
    pub accumulation: Accumulation,
}

impl MmaShape {
    /// D, A, B and C. The four products of [`MmaForm::QuadPairs`] count as stacked, which gives the right sizes.
    pub fn fragments(self) -> [Fragment; 4] {
        let [m, n, k] = [self.m, self.n, self.k].map(usize::from);
        let products = if matches!(self.form, MmaForm::QuadPairs { .. }) { 4 } else { 1 };
        let a_columns = if matches!(self.form, MmaForm::Sparse { .. }) { k / 2 } else { k };
        let fragment = |role, rows, columns, element| Fragment { role, rows: rows * products, columns, element };
        let [d, a, b, c] = self.elements;
        [
            fragment(MatrixRole::C, m, n, d),
            fragment(MatrixRole::A, m, a_columns, a),
            fragment(MatrixRole::B, k, n, b),
            fragment(MatrixRole::C, m, n, c),
        ]
    }
}
