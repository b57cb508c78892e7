//! The tensor cores: the matrix product, and loading its factors.

mod dot;
mod doubles;
mod load;
mod matrices;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
#[cfg(target_arch = "x86_64")]
mod tiles;

use std::cell::RefCell;

use understudy_ir::LANES;
use understudy_ir::matrix::{Element, MmaShape};

use super::Call;
pub(super) use load::load_tiles;
use matrices::Layout;
#[cfg(target_arch = "x86_64")]
use tiles::Tiles;

/// A warp's registers of A, B and C, and those of D.
trait Registers {
    fn input(&self, index: usize) -> &[u32; LANES];
    fn output(&mut self, index: usize) -> &mut [u32; LANES];
}

impl Registers for Call<'_> {
    #[inline(always)]
    fn input(&self, index: usize) -> &[u32; LANES] {
        self.arg_vector(index)
    }

    #[inline(always)]
    fn output(&mut self, index: usize) -> &mut [u32; LANES] {
        self.result_vector(index)
    }
}

struct Plan {
    product: MmaShape,
    #[cfg(target_arch = "x86_64")]
    tiles: Option<Tiles>,
    layouts: [Layout; 4],
}

thread_local! {
    /// One for each kind of product that this thread has met. There are few, and making one takes longer than a product.
    static PLANS: RefCell<Vec<Plan>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn multiply(call: &mut Call, product: MmaShape) {
    if product.elements[0] == Element::F64 {
        return doubles::multiply(call, product);
    }
    PLANS.with_borrow_mut(|plans| {
        let at = plans.iter().position(|plan| plan.product == product).unwrap_or_else(|| {
            plans.push(Plan {
                product,
                #[cfg(target_arch = "x86_64")]
                tiles: Tiles::new(product),
                layouts: matrices::layouts(product),
            });
            plans.len() - 1
        });
        #[cfg(target_arch = "x86_64")]
        if plans[at].tiles.as_mut().is_some_and(|tiles| tiles.multiply(call)) {
            return;
        }
        matrices::multiply(call, product, &plans[at].layouts);
    });
}
