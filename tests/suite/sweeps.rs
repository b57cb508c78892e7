//! Sweeps of arithmetic instructions, against answers recorded on NVIDIA's hardware.
