//! Memcpys. Every form of the call becomes a [`MemcpyOperation`], which is validated to the byte before anything is
//! written.
//!
//! # Pageable memory
//!
//! An address that CUDA does not know is taken to be the program's own memory, which cannot be validated. So the
//! constructors are `unsafe`, and ask that such memory be valid for the copy: until the call that submits the operation
//! returns or, if the operation becomes a graph's node, during every launch of that node.

mod batch;
mod pitched;

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Access, Address, Extent, Memcpy, Pitched};

use crate::memory::{ExpectedMemory, MemoryKind};
use crate::{Context, Result};
pub use batch::expand_runs;
pub use pitched::Operand;

/// A pointer that a memcpy is given, and what the call says of it.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub address: Address,
    pub expected: ExpectedMemory,
}

impl Pointer {
    /// The host's side of a copy may in fact be any memory, so the direction in a call's name is only half enforced.
    #[inline]
    pub fn host(pointer: *const c_void) -> Self {
        Self::any(pointer as Address)
    }

    #[inline]
    pub fn device(address: Address) -> Self {
        Self { address, expected: ExpectedMemory::Device }
    }

    #[inline]
    pub fn any(address: Address) -> Self {
        Self { address, expected: ExpectedMemory::Any }
    }
}

/// A memcpy whose ranges have been validated.
#[derive(Clone)]
pub struct MemcpyOperation {
    command: Memcpy,
    /// What each end is treated as, which decides when the call may return.
    to: MemoryKind,
    from: MemoryKind,
    context: &'static Context,
    /// The record that a node was made from, to be given back as it came. A copy that has an array has one too, since
    /// the command does not say which array.
    given: Option<Arc<GivenRecord>>,
}

struct GivenRecord(CUDA_MEMCPY3D);

// SAFETY: the record's pointers are never followed, only handed back to the program.
unsafe impl Send for GivenRecord {}
// SAFETY: the record is never changed, and its pointers are never followed.
unsafe impl Sync for GivenRecord {}

impl MemcpyOperation {
    /// A copy of consecutive bytes, or `None` if there are none.
    ///
    /// # Safety
    /// Any [pageable memory](self#pageable-memory) that it names is valid for it.
    #[inline(always)]
    pub unsafe fn linear(context: &'static Context, to: Pointer, from: Pointer, bytes: u64) -> Result<Option<Self>> {
        if bytes == 0 {
            return Ok(None);
        }
        let map = context.driver().memory.address_map();
        Ok(Some(Self {
            to: map.validate_range(to.address, bytes, to.expected, Access::ReadWrite)?,
            from: map.validate_range(from.address, bytes, from.expected, Access::Read)?,
            command: Memcpy {
                to: Pitched::linear(to.address),
                from: Pitched::linear(from.address),
                extent: Extent::linear(bytes),
                staging: None,
            },
            context,
            given: None,
        }))
    }

    #[inline]
    pub(crate) fn command(&self) -> &Memcpy {
        &self.command
    }

    #[inline]
    pub(crate) fn into_command(self) -> Memcpy {
        self.command
    }

    /// Of the destination and the source.
    #[inline]
    pub(crate) fn memory_kinds(&self) -> (MemoryKind, MemoryKind) {
        (self.to, self.from)
    }

    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        self.to == MemoryKind::Device && self.from == MemoryKind::Device
    }

    /// What CUDA calls the memory of the destination and of the source.
    pub(crate) fn memory_types(&self) -> [CUmemorytype; 2] {
        [self.command.to, self.command.from].map(|end| self.context.driver().memory.memory_type(end.address))
    }

    /// Makes the copy read from a snapshot of its source, which must be pageable.
    pub(crate) fn stage_source(&mut self) {
        assert_eq!(self.from, MemoryKind::Pageable);
        let Memcpy { from, extent, .. } = self.command;
        let mut snapshot = Vec::with_capacity(extent.bytes() as usize);
        for z in 0..extent.depth {
            for y in 0..extent.height {
                // SAFETY: the source is memory that the host can read, which the constructor's caller keeps valid until
                // the operation has been submitted.
                let row = unsafe { std::slice::from_raw_parts(from.row(y, z) as *const u8, extent.width as usize) };
                snapshot.extend_from_slice(row);
            }
        }
        let snapshot = Arc::<[u8]>::from(snapshot);
        let address = snapshot.as_ptr() as Address;
        self.command.from = Pitched { address, row_pitch: extent.width, slice_pitch: extent.width * extent.height };
        self.command.staging = Some(snapshot);
    }

    pub fn describe(&self) -> CUDA_MEMCPY_NODE_PARAMS {
        let record = self.given.as_ref().map_or_else(|| self.equivalent_record(), |given| given.0);
        CUDA_MEMCPY_NODE_PARAMS { copyCtx: self.context.handle(), copyParams: record, ..Default::default() }
    }

    /// Describes a captured copy, which may have come from any of the calls.
    fn equivalent_record(&self) -> CUDA_MEMCPY3D {
        let Memcpy { from, to, extent, .. } = self.command;
        let [to_type, from_type] = self.memory_types();
        let rows = |end: Pitched| end.slice_pitch.checked_div(end.row_pitch).unwrap_or(0) as usize;
        CUDA_MEMCPY3D {
            srcMemoryType: from_type,
            srcHost: from.address as *const c_void,
            srcDevice: from.address,
            srcPitch: from.row_pitch as usize,
            srcHeight: rows(from),
            dstMemoryType: to_type,
            dstHost: to.address as *mut c_void,
            dstDevice: to.address,
            dstPitch: to.row_pitch as usize,
            dstHeight: rows(to),
            WidthInBytes: extent.width as usize,
            Height: extent.height as usize,
            Depth: extent.depth as usize,
            ..Default::default()
        }
    }
}

impl PartialEq for MemcpyOperation {
    fn eq(&self, other: &Self) -> bool {
        let [one, other] = [&self.command, &other.command];
        one.to == other.to && one.from == other.from && one.extent == other.extent
    }
}
