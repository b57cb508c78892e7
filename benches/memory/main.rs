//! Times allocation and copies.

fn main() {}
