//! Lowers PTX to the kernel IR.
