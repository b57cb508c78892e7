//! Stream-ordered allocation and its pools.
//!
//! A pool gets each buffer from the back end by itself, so what it reserves is what it has handed out and what it keeps
//! for reuse; NVIDIA's rounds that up to large chunks. Allocations outlive their pool and every context.

mod attributes;
mod create;
mod free_list;
mod ordered;
mod registry;

use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{Access, DeviceId, Placement, Queue};

use super::Location;
use super::location::{self, Permissions};
use crate::handle::{HandleKind, object};
use crate::{Device, Error, Result, require};
use free_list::FreeList;
pub(super) use registry::PoolRegistry;

/// The steps in which NVIDIA's pools take memory and give it back.
const CHUNK_BYTES: u64 = 32 << 20;

/// The kind of memory that a pool holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PoolClass {
    Pinned(Location),
    /// With its preferred location, if it has one.
    Managed(Option<Location>),
}

/// To most calls about pools, a device that does not exist is a bad value.
fn parse_location(devices: &[Device], location: &CUmemLocation) -> Result<Location> {
    Location::parse(devices, location).map_err(|error| Error::invalid_value(error.to_string()))
}

impl PoolClass {
    pub fn device(device: DeviceId) -> Self {
        Self::Pinned(Location::Device(device))
    }

    pub fn parse(devices: &[Device], location: &CUmemLocation, type_: CUmemAllocationType) -> Result<Self> {
        require(location.type_ != CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, "the NUMA node must be named")?;
        let parsed = || parse_location(devices, location);
        match type_ {
            CU_MEM_ALLOCATION_TYPE_PINNED => Ok(Self::Pinned(parsed()?)),
            CU_MEM_ALLOCATION_TYPE_MANAGED if location.type_ == CU_MEM_LOCATION_TYPE_NONE => Ok(Self::Managed(None)),
            CU_MEM_ALLOCATION_TYPE_MANAGED => Ok(Self::Managed(Some(parsed()?))),
            _ => Err(Error::invalid_value("unknown type of allocation")),
        }
    }

    fn location(self) -> Option<Location> {
        match self {
            Self::Pinned(location) => Some(location),
            Self::Managed(preferred) => preferred,
        }
    }

    fn placement(self) -> Placement {
        match self {
            Self::Pinned(location) => location.device().map_or(Placement::Pinned, Placement::Device),
            Self::Managed(_) => Placement::Managed,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PoolOrigin {
    Default,
    Created,
    Exportable,
    Imported,
}

pub struct Pool {
    class: PoolClass,
    origin: PoolOrigin,
    /// Zero for no limit of its own.
    max_bytes: u64,
    state: Mutex<PoolState>,
    clearing_queue: OnceLock<Result<Arc<dyn Queue>>>,
}

struct PoolState {
    free_list: FreeList,
    /// In the bytes that were asked for.
    used: Gauge,
    reserved: Gauge,
    release_threshold: u64,
    reuse: ReusePolicy,
    permissions: Permissions,
    /// The length of the free list at which an allocation next stops to release some.
    trim_at: usize,
}

/// The `CU_MEMPOOL_ATTR_REUSE_*` attributes: how memory that one stream freed may go to another.
#[derive(Clone, Copy)]
struct ReusePolicy {
    follows_events: bool,
    when_complete: bool,
    by_waiting: bool,
}

/// A number of bytes, with its high-water mark.
#[derive(Clone, Copy, Default)]
struct Gauge {
    now: u64,
    high: u64,
}

impl Gauge {
    fn raise(&mut self, bytes: u64) {
        self.now += bytes;
        self.high = self.high.max(self.now);
    }
}

object!(Pool, CUmemoryPool, HandleKind::Pool, CUDA_ERROR_INVALID_VALUE);

impl Pool {
    fn new(devices: &[Device], class: PoolClass, origin: PoolOrigin, max_bytes: u64) -> Self {
        let state = PoolState {
            free_list: FreeList::default(),
            used: Gauge::default(),
            reserved: Gauge::default(),
            release_threshold: 0,
            reuse: ReusePolicy { follows_events: true, when_complete: true, by_waiting: true },
            permissions: Permissions::none(devices),
            trim_at: 0,
        };
        Self { class, origin, max_bytes, state: Mutex::new(state), clearing_queue: OnceLock::new() }
    }

    pub fn handle_types(&self) -> CUmemAllocationHandleType {
        if self.is_exportable() { CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR } else { CU_MEM_HANDLE_TYPE_NONE }
    }

    pub(super) fn is_exportable(&self) -> bool {
        self.origin == PoolOrigin::Exportable
    }

    pub(super) fn is_imported(&self) -> bool {
        self.origin == PoolOrigin::Imported
    }

    pub(super) fn device(&self) -> DeviceId {
        self.class.location().and_then(Location::device).unwrap_or(DeviceId(0))
    }

    /// `cuMemPoolTrimTo`.
    pub fn trim(&self, keep: u64) {
        let PoolState { free_list, reserved, .. } = &mut *self.state.lock();
        free_list.release(|bytes| {
            let may_release = reserved.now - bytes >= keep;
            if may_release {
                reserved.now -= bytes;
            }
            may_release
        });
    }

    /// Whether `location` has full access without asking.
    fn has_implicit_access(&self, location: Location) -> bool {
        match self.class {
            PoolClass::Pinned(own) => own.device() == location.device(),
            PoolClass::Managed(_) => true,
        }
    }

    pub(super) fn access(&self, location: Location) -> Access {
        if self.has_implicit_access(location) { Access::ReadWrite } else { self.state.lock().permissions.get(location) }
    }

    pub fn access_flags(&self, devices: &[Device], location: &CUmemLocation) -> Result<CUmemAccess_flags> {
        Ok(location::flags(self.access(parse_location(devices, location)?)))
    }

    pub fn set_access(&self, devices: &[Device], grants: &[CUmemAccessDesc]) -> Result {
        let grants = location::parse_grants(devices, grants)?;
        for &(location, access) in &grants {
            if access == Access::Read {
                return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "a pool cannot be read-only"));
            }
            if self.has_implicit_access(location) && access == Access::None {
                return Err(Error::new(CUDA_ERROR_INVALID_DEVICE, "a pool's own device always has access"));
            }
            require(
                self.has_implicit_access(location) || location.device().is_some(),
                "the host cannot reach a device's pool",
            )?;
        }
        let mut state = self.state.lock();
        for (location, access) in grants {
            state.permissions.set(location, access);
            if let (Some(device), Access::ReadWrite) = (location.device(), access) {
                devices[device.index()].grant_access_to(self.device());
            }
        }
        Ok(())
    }
}

impl PoolState {
    /// How much the pool may keep at a synchronisation. NVIDIA's cannot release a chunk that is partly in use, so what
    /// is freed beside a live allocation keeps its contents there too.
    fn release_limit(&self) -> u64 {
        self.release_threshold.max(self.used.now.next_multiple_of(CHUNK_BYTES))
    }

    /// Releases unused buffers until at most `limit` bytes are reserved, or none is left.
    fn release_down_to(&mut self, limit: u64) {
        let Self { free_list, reserved, .. } = self;
        if reserved.now > limit {
            free_list.release(|bytes| {
                let must_release = reserved.now > limit;
                if must_release {
                    reserved.now -= bytes;
                }
                must_release
            });
        }
    }
}
