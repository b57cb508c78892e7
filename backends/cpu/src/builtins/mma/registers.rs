//! The operands of an MMA, behind a trait so that tests can make them without a kernel.

use understudy_backend::lanes::Operands;
use understudy_ir::LANES;

/// A warp's registers of A, B and C, and those of D.
pub trait Registers {
    fn input(&self, index: usize) -> &[u32; LANES];
    fn output(&mut self, index: usize) -> &mut [u32; LANES];
}

impl Registers for Operands<'_> {
    #[inline(always)]
    fn input(&self, index: usize) -> &[u32; LANES] {
        self.arg_vector(index)
    }

    #[inline(always)]
    fn output(&mut self, index: usize) -> &mut [u32; LANES] {
        self.result_vector(index)
    }
}
