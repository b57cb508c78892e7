//! The CUDA driver API's C types and its table of entry points.
