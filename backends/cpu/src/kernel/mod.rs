//! Runs the blocks of a kernel.
