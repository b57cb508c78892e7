//! The launch API from before CUDA 4.0, in which `cuFuncSetBlockShape` and `cuParamSet*` prepare for `cuLaunch`.

use super::geometry::check_block;
use crate::{Error, Result, require};

/// The most that a kernel's parameters can take.
const MAX_PARAMETER_BYTES: usize = 32_764;

/// A launch that is built up in its function, call by call.
#[derive(Clone)]
pub struct StagedLaunch {
    pub(super) block: [u32; 3],
    pub dynamic_shared: u32,
    bytes: Vec<u8>,
    size: usize,
}

impl Default for StagedLaunch {
    fn default() -> Self {
        Self { block: [1; 3], dynamic_shared: 0, bytes: Vec::new(), size: 0 }
    }
}

impl StagedLaunch {
    pub fn set_block(&mut self, block: [u32; 3]) -> Result {
        check_block(block)?;
        self.block = block;
        Ok(())
    }

    pub fn write(&mut self, offset: i32, value: &[u8]) -> Result {
        let offset = usize::try_from(offset).map_err(|_| Error::invalid_value("the offset is negative"))?;
        self.make_room(offset + value.len())?;
        self.bytes[offset..][..value.len()].copy_from_slice(value);
        Ok(())
    }

    pub fn set_size(&mut self, size: usize) -> Result {
        self.make_room(size)?;
        self.size = size;
        Ok(())
    }

    pub(super) fn parameters(&self) -> &[u8] {
        &self.bytes[..self.size]
    }

    fn make_room(&mut self, size: usize) -> Result {
        require(size <= MAX_PARAMETER_BYTES, "the parameters are too large")?;
        self.bytes.resize(size.max(self.bytes.len()), 0);
        Ok(())
    }
}
