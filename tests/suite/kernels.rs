//! Runs the kernels in `tests/kernels` under both engines.
