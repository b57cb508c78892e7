//! Reads CUDA images and the PTX in them.
