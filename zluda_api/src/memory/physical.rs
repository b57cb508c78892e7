//! Physical memory from `cuMemCreate`, and its mappings.
//!
//! It lives for as long as the program holds a reference to it or has it mapped anywhere.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Address, SharedHandle, VirtualMemory};

use super::Location;
use super::buffer::Charge;
use super::location::Permissions;
use crate::handle::{HandleKind, object};
use crate::{Live, LiveCheck, Result, require};

pub struct Physical {
    pub(super) memory: Arc<dyn backend::Physical>,
    pub(super) location: Location,
    handle_types: CUmemAllocationHandleType,
    /// For arrays that are mapped later, and for nothing else.
    pub(super) is_tile_pool: bool,
    users: Mutex<UseCounts>,
    pub(super) _charge: Option<Charge>,
}

struct UseCounts {
    references: u64,
    mappings: u64,
}

object!(Physical, usize, HandleKind::PhysicalMemory, CUDA_ERROR_INVALID_VALUE);

impl Physical {
    pub(super) fn new(
        memory: Arc<dyn backend::Physical>,
        location: Location,
        handle_types: CUmemAllocationHandleType,
    ) -> Self {
        let users = Mutex::new(UseCounts { references: 1, mappings: 0 });
        Self { memory, location, handle_types, is_tile_pool: false, users, _charge: None }
    }

    pub fn export(&self) -> Result<SharedHandle> {
        require(self.handle_types != CU_MEM_HANDLE_TYPE_NONE, "the memory was not created for sharing")?;
        Ok(self.memory.export()?)
    }

    /// Compression and RDMA are only requests. They are never granted, which the program can see here.
    pub fn properties(&self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: self.handle_types,
            location: self.location.to_cuda(),
            allocFlags: CUmemAllocationProp_v1_allocFlags { usage: self.is_tile_pool.into(), ..Default::default() },
            ..Default::default()
        }
    }

    /// `cuMemRelease`.
    pub fn release(physical: &LiveCheck<Self>) -> Result {
        let mut users = physical.users.lock();
        require(users.references != 0, "the handle has already been released")?;
        users.references -= 1;
        users.retire_if_none(physical);
        Ok(())
    }
}

impl UseCounts {
    /// The handle outlives its references while it is mapped, since retaining it by address must give the same value.
    fn retire_if_none(&self, physical: &LiveCheck<Physical>) {
        if self.references == 0 && self.mappings == 0 {
            physical.abandon();
        }
    }
}

pub(crate) struct Mapping {
    physical: Live<Physical>,
    pub(super) permissions: Permissions,
}

impl Mapping {
    /// Maps `bytes` of the memory from `offset`. `permissions` must grant nothing. Whoever drops the result must
    /// unmap it first.
    ///
    /// # Safety
    /// The range is reserved and empty, and the memory is large enough.
    pub(super) unsafe fn new(
        backend: &dyn VirtualMemory,
        address: Address,
        bytes: u64,
        physical: Live<Physical>,
        offset: u64,
        permissions: Permissions,
    ) -> Result<Self> {
        let mut users = physical.users.lock();
        // NVIDIA's driver maps a released handle too, for as long as another mapping keeps the memory.
        require(users.references != 0 || users.mappings != 0, "the handle has been released")?;
        // SAFETY: the range is reserved and empty, and the memory has `bytes` bytes from `offset`.
        unsafe { backend.map(address, bytes, &*physical.memory, offset) }?;
        users.mappings += 1;
        drop(users);
        Ok(Self { physical, permissions })
    }

    /// Gives the program another reference to the memory.
    pub(super) fn retain_physical(&self) -> Live<Physical> {
        self.physical.users.lock().references += 1;
        Arc::clone(&self.physical)
    }

    pub(super) fn location(&self) -> Location {
        self.physical.location
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.location().device().is_none()
    }

    pub(super) fn handle_types(&self) -> CUmemAllocationHandleType {
        self.physical.handle_types
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut users = self.physical.users.lock();
        users.mappings -= 1;
        users.retire_if_none(&self.physical);
    }
}
