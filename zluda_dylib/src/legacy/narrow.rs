//! Fits results into 32 bits.

use cuda_types::*;
use zluda_api::{Result, require};

/// A size for a 32-bit call. One that does not fit becomes the largest that does.
pub fn saturate(bytes: u64) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

/// A pointer for a 32-bit call. What its kind of context allocates always fits.
pub fn narrow(address: u64) -> Result<CUdeviceptr_v1> {
    require(address >> 32 == 0, "the memory lies beyond the reach of a 32-bit pointer")?;
    Ok(address as u32)
}
