//! Products of `f64`, which are plain chains of fused multiply-adds in the order of depth.

use understudy_ir::matrix::MmaShape;
use understudy_ir::{LANES, eval};

use crate::kernel::call::Call;

pub fn multiply(call: &mut Call, product: MmaShape) {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn wide(call: &mut Call, product: MmaShape) {
        compute(call, product);
    }
    #[cfg(target_arch = "x86_64")]
    if crate::kernel::routines::vector::is_available() {
        // SAFETY: the CPU has just been found to have these instructions.
        return unsafe { wide(call, product) };
    }
    compute(call, product);
}

/// A register of A is eight rows by four depths, and one of B is eight columns by four depths. Two registers of C hold
/// the even and the odd columns of eight rows.
#[inline(always)]
fn compute(call: &mut Call, product: MmaShape) {
    let (halves, steps) = (usize::from(product.m) / 8, usize::from(product.k) / 4);
    for index in 0..2 * halves {
        let mut sums: [u64; LANES] = *call.arg_vector(halves * steps + steps + index);
        for step in 0..steps {
            let (a, b): (&[u64; LANES], &[u64; LANES]) =
                (call.arg_vector(step * halves + index / 2), call.arg_vector(halves * steps + step));
            let b = &b[index % 2 * 4..][..LANES - 4];
            for (sums, row) in sums.as_chunks_mut::<4>().0.iter_mut().zip(a.as_chunks::<4>().0) {
                for depth in 0..4 {
                    for place in 0..4 {
                        let (a, b) = (f64::from_bits(row[depth]), f64::from_bits(b[place * 8 + depth]));
                        let sum = f64::from_bits(sums[place]);
                        sums[place] = eval::with_gpus_nan(a.mul_add(b, sum), &[a, b, sum]).to_bits();
                    }
                }
            }
        }
        *call.result_vector(index) = sums;
    }
}
