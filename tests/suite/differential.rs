//! The interpreter and the JIT agree on generated kernels.
