//! Runs the same kernels on Understudy and on PoCL.

fn main() {}
