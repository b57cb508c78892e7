//! Turns the kernel IR into machine code.
