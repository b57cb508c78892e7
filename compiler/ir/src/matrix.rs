//! The matrices of the tensor-core instructions, and how a warp's registers hold them.
//!
//! PTX fixes the layouts of `mma` and leaves those of `wmma` open. Here `wmma` uses `mma`'s, tile by tile, as the
//! hardware does; `m8n32` is `m32n8` transposed. Lanes form eight groups of four: the group picks a row of A, C and D or a
//! column of B, and the place in the group picks the position along it.

use crate::Space;
use serde::{Deserialize, Serialize};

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
pub enum Role {
    A,
    B,
    C,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Major {
    Row,
    Column,
}

/// A matrix spread over a warp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub role: Role,
    pub rows: usize,
    pub columns: usize,
    pub element: Element,
}

impl Fragment {
    /// How many elements each lane holds.
    pub fn elements(self) -> usize {
        self.rows * self.columns / crate::LANES
    }

    pub fn registers(self) -> usize {
        self.elements() / self.element.per_register()
    }

    /// Whether this is B or C of `m8n32`. Its A is the same either way.
    fn is_transposed(self) -> bool {
        self.role != Role::A && self.columns == 32
    }

    /// The direction in which a lane holds adjacent elements.
    pub fn major(self) -> Major {
        if self.role == Role::B || self.is_transposed() { Major::Column } else { Major::Row }
    }

    /// How many adjacent elements a lane holds.
    pub fn run(self) -> usize {
        if self.role == Role::C { 2 } else { self.element.per_register() }
    }

    /// The row and column of a lane's element number `index`.
    pub fn position(self, lane: usize, index: usize) -> (usize, usize) {
        if self.is_transposed() {
            let role = if self.role == Role::B { Role::A } else { Role::C };
            let (column, row) = Fragment { role, rows: self.columns, columns: self.rows, ..self }.position(lane, index);
            return (row, column);
        }
        let (run, tile) = (self.run(), index / self.run());
        let (across, along, step) = (lane / 4, lane % 4 * run + index % run, 4 * run);
        match self.role {
            Role::A => {
                let (halves, steps) = ((self.rows / 8).min(2), self.columns / step);
                (across + tile % halves * 8 + tile / (halves * steps) * 16, along + tile / halves % steps * step)
            }
            Role::B => (along + tile % (self.rows / step) * step, across + tile / (self.rows / step) * 8),
            Role::C => (across + tile % (self.rows / 8) * 8, along + tile / (self.rows / 8) * step),
        }
    }
}

/// A load of tiles, each of eight lines of 16 bytes, into a register for each.
///
/// Each eight lanes of the arguments, one after another, give the addresses of a tile's lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatrixLoad {
    /// `Shared`, or one whose addresses are the host's.
    pub space: Space,
    /// The elements have 16 bits, and a group of lanes gets a column of them.
    pub transposed: bool,
    /// The addresses must be multiples of this.
    pub alignment: u8,
}

/// Which instruction a [`MmaShape`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    Mma,
    Wmma,
    /// `mma.sp`: A holds half of its columns, and a last argument says which. `selector` picks the lanes whose last
    /// argument counts.
    Sparse {
        selector: u8,
    },
    /// `mma.m8n8k4` on `f16`: four products, each in eight lanes, with layouts of their own.
    Quads {
        a: Major,
        b: Major,
    },
}

/// How integer products are made and summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sum {
    Plain,
    /// `.satfinite`
    Saturating,
    /// Of bits, with exclusive or in place of multiplication.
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
    pub form: Form,
    pub sum: Sum,
}

impl MmaShape {
    /// D, A, B and C. The four products of [`Form::Quads`] count as stacked, which gives the right sizes.
    pub fn fragments(self) -> [Fragment; 4] {
        let [m, n, k] = [self.m, self.n, self.k].map(usize::from);
        let stack = if matches!(self.form, Form::Quads { .. }) { 4 } else { 1 };
        let held = if matches!(self.form, Form::Sparse { .. }) { k / 2 } else { k };
        let shapes = [(Role::C, m, n), (Role::A, m, held), (Role::B, k, n), (Role::C, m, n)];
        std::array::from_fn(|at| {
            let (role, rows, columns) = shapes[at];
            Fragment { role, rows: rows * stack, columns, element: self.elements[at] }
        })
    }
}
