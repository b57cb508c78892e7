//! Memsets.

use cuda_types::*;
use understudy_backend::{Access, Address, Extent, Memset, Pattern, Pitched};

use super::bounds::span;
use crate::memory::{ExpectedMemory, MemoryKind};
use crate::{Context, Result, require};

/// A memset as the program states it.
#[derive(Clone, Copy, Debug)]
pub struct MemsetRequest {
    pub address: Address,
    pub pitch: u64,
    pub pattern: Pattern,
    /// In patterns.
    pub width: u64,
    pub height: u64,
}

/// A memset whose range has been validated.
#[derive(Clone)]
pub struct MemsetOperation {
    command: Memset,
    memory_kind: MemoryKind,
    context: &'static Context,
}

impl MemsetOperation {
    /// `None` if it sets nothing.
    pub fn new(context: &'static Context, request: MemsetRequest) -> Result<Option<Self>> {
        let MemsetRequest { address, pitch, pattern, width, height } = request;
        if width == 0 || height == 0 {
            return Ok(None);
        }
        let extent = Extent { width: width.saturating_mul(pattern.bytes()), height, depth: 1 };
        let to = Pitched { address, row_pitch: if height == 1 { 0 } else { pitch }, slice_pitch: 0 };
        require(height == 1 || pitch >= extent.width, "the pitch is less than the width")?;
        require((address | to.row_pitch).is_multiple_of(pattern.bytes()), "a row is not aligned to the elements")?;
        let map = context.driver().memory.address_map();
        let memory_kind = map.validate_range(address, span(to, extent), ExpectedMemory::Device, Access::ReadWrite)?;
        let extent = if pitch == extent.width { Extent::linear(extent.bytes()) } else { extent };
        Ok(Some(Self { command: Memset { to, extent, pattern }, memory_kind, context }))
    }

    #[inline]
    pub(crate) fn command(&self) -> Memset {
        self.command
    }

    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        self.memory_kind == MemoryKind::Device
    }

    pub fn describe(&self) -> CUDA_MEMSET_NODE_PARAMS_v2 {
        let Memset { to, extent, pattern } = self.command;
        CUDA_MEMSET_NODE_PARAMS_v2 {
            dst: to.address,
            pitch: to.row_pitch as usize,
            value: match pattern {
                Pattern::U8(value) => value.into(),
                Pattern::U16(value) => value.into(),
                Pattern::U32(value) => value,
            },
            elementSize: pattern.bytes() as u32,
            width: (extent.width / pattern.bytes()) as usize,
            height: extent.height as usize,
            ctx: self.context.handle(),
        }
    }
}

impl PartialEq for MemsetOperation {
    fn eq(&self, other: &Self) -> bool {
        let [one, other] = [self.command, other.command];
        one.to == other.to && one.extent == other.extent && one.pattern == other.pattern
    }
}
