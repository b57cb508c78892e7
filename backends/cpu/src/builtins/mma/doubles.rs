//! MMA on `f64`, which is a plain chain of fused multiply-adds in the order of k.

use understudy_backend::lanes::Operands;
use understudy_ir::matrix::MmaShape;
use understudy_ir::{LANES, eval};

pub fn multiply(operands: &mut Operands, shape: MmaShape) {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn compute_with_fma(operands: &mut Operands, shape: MmaShape) {
        compute(operands, shape);
    }
    #[cfg(target_arch = "x86_64")]
    if crate::builtins::simd::is_available() {
        // SAFETY: the CPU has just been found to have these instructions.
        return unsafe { compute_with_fma(operands, shape) };
    }
    compute(operands, shape);
}

/// A register of A is eight rows by four values of k, and one of B is eight columns by four. Two registers of C hold
/// the even and the odd columns of eight rows.
#[inline(always)]
fn compute(operands: &mut Operands, shape: MmaShape) {
    let row_groups = usize::from(shape.m) / 8;
    let k_groups = usize::from(shape.k) / 4;
    let first_b = row_groups * k_groups;
    let first_c = first_b + k_groups;
    for register in 0..2 * row_groups {
        let mut sums: [u64; LANES] = *operands.arg_vector(first_c + register);
        for k_group in 0..k_groups {
            let a: &[u64; LANES] = operands.arg_vector(k_group * row_groups + register / 2);
            let b: &[u64; LANES] = operands.arg_vector(first_b + k_group);
            // From the first even column on, or from the first odd one.
            let b = &b[register % 2 * 4..][..LANES - 4];
            for (sums, row) in sums.as_chunks_mut::<4>().0.iter_mut().zip(a.as_chunks::<4>().0) {
                for k in 0..4 {
                    for column in 0..4 {
                        let a = f64::from_bits(row[k]);
                        let b = f64::from_bits(b[column * 8 + k]);
                        let sum = f64::from_bits(sums[column]);
                        sums[column] = multiply_add(a, b, sum).to_bits();
                    }
                }
            }
        }
        *operands.result_vector(register) = sums;
    }
}

/// An x86 CPU passes on the same NaN as a GPU, and needs no test for one.
#[inline(always)]
fn multiply_add(a: f64, b: f64, c: f64) -> f64 {
    let sum = a.mul_add(b, c);
    if cfg!(target_arch = "x86_64") { sum } else { eval::with_gpu_nan(sum, &[a, b, c]) }
}
