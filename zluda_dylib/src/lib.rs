//! The library that stands in for NVIDIA's driver.
