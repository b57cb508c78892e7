//! MMA, the tensor cores' matrix multiply-accumulate: D = A * B + C, of matrices that are spread over a warp's
//! registers.
//!
//! [`matrices`] and [`dot`] are the reference, for every shape and CPU. `avx2` gives the same bits faster for the
//! common shapes and ordinary numbers, and leaves the rest to the reference.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod dot;
mod doubles;
mod matrices;
mod registers;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use std::cell::RefCell;

use understudy_backend::lanes::Operands;
use understudy_ir::matrix::{Element, MmaShape};

#[cfg(target_arch = "x86_64")]
use avx2::TiledMma;
use matrices::FragmentLayouts;

/// What has been worked out about one shape. That takes longer than an MMA.
struct ShapeTables {
    shape: MmaShape,
    layouts: FragmentLayouts,
    #[cfg(target_arch = "x86_64")]
    tiled: Option<TiledMma>,
}

impl ShapeTables {
    fn new(shape: MmaShape) -> ShapeTables {
        ShapeTables {
            shape,
            layouts: FragmentLayouts::new(shape),
            #[cfg(target_arch = "x86_64")]
            tiled: TiledMma::new(shape),
        }
    }

    fn multiply(&mut self, operands: &mut Operands) {
        #[cfg(target_arch = "x86_64")]
        if self.tiled.as_mut().is_some_and(|tiled| tiled.multiply(operands)) {
            return;
        }
        matrices::multiply(operands, self.shape, &self.layouts);
    }
}

thread_local! {
    /// One for each shape that this thread has met, of which there are few.
    static TABLES: RefCell<Vec<ShapeTables>> = const { RefCell::new(Vec::new()) };
}

/// The arguments are the registers of A, B and C, and for a sparse A its indices. The results are those of D.
pub fn multiply(operands: &mut Operands, shape: MmaShape) {
    if shape.elements[0] == Element::F64 {
        return doubles::multiply(operands, shape);
    }
    TABLES.with_borrow_mut(|tables| {
        let index = tables.iter().position(|known| known.shape == shape).unwrap_or_else(|| {
            tables.push(ShapeTables::new(shape));
            tables.len() - 1
        });
        tables[index].multiply(operands);
    });
}
