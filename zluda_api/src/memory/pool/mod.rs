//! Stream-ordered allocation and its pools.
//!
//! A pool gets each block from the back end by itself, so what it reserves is what it has handed out and what it keeps
//! for reuse; NVIDIA's rounds that up to large chunks. Allocations outlive their pool and every context.

mod attributes;
mod ordered;
mod shelf;

use std::sync::atomic::AtomicBool;

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{Access, DeviceId, Placement, SharedHandle, Sharing};

use super::allocation::Allocation;
use super::location::{self, Permissions};
use super::virtual_memory::{backend_of, open};
use super::{Location, Memory};
use crate::handle::{Kind, object};
use crate::{Driver, Error, Live, LiveCheck, Result, check, require};
pub(super) use shelf::FreePoint;
use shelf::Shelf;

#[derive(Default)]
pub(super) struct Pools {
    /// Every pool that has a handle or still has memory.
    all: Mutex<Vec<Live<Pool>>>,
    chosen: Mutex<FxHashMap<Class, Chosen>>,
    /// What was freed in a stream and has no pool to wait in.
    leaving: Mutex<Vec<(Allocation, Option<FreePoint>)>>,
    /// Whether anything may be waiting for a synchronisation to release it.
    is_holding: AtomicBool,
}

struct Chosen {
    default: Live<Pool>,
    current: Live<Pool>,
}

/// The sort of memory that a pool holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Class {
    Pinned(Location),
    /// With where it would rather be.
    Managed(Option<Location>),
}

/// To most calls about pools, a device that does not exist is a bad value.
fn parse_location(driver: &Driver, location: &CUmemLocation) -> Result<Location> {
    Location::parse(driver, location).map_err(|error| Error::invalid_value(error.to_string()))
}

impl Class {
    pub fn device(device: DeviceId) -> Self {
        Self::Pinned(Location::Device(device))
    }

    pub fn parse(driver: &Driver, location: &CUmemLocation, type_: CUmemAllocationType) -> Result<Self> {
        require(location.type_ != CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, "the NUMA node must be named")?;
        let parsed = || parse_location(driver, location);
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
enum Origin {
    Default,
    Created,
    Exportable,
    Imported,
}

pub struct Pool {
    class: Class,
    origin: Origin,
    /// Zero for no limit of its own.
    max_bytes: u64,
    state: Mutex<State>,
}

struct State {
    shelf: Shelf,
    /// In the bytes that were asked for.
    used: Gauge,
    reserved: Gauge,
    release_threshold: u64,
    reuse: Reuse,
    permissions: Permissions,
    /// The number of shelved blocks at which an allocation next stops to release some.
    tidy_at: usize,
}

/// How a block that one stream freed may go to another.
#[derive(Clone, Copy)]
struct Reuse {
    /// Allowed and never needed: a block that this would free up is had by one of the other two ways.
    follows_events: bool,
    when_complete: bool,
    by_waiting: bool,
}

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

object!(Pool, CUmemoryPool, Kind::Pool, CUDA_ERROR_INVALID_VALUE);

impl Pool {
    pub fn create(driver: &Driver, properties: &CUmemPoolProps) -> Result<Live<Self>> {
        let class = Class::parse(driver, &properties.location, properties.allocType)?;
        location::check_handle_types(properties.handleTypes)?;
        let is_shared = properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE;
        let can_share = matches!(class, Class::Pinned(Location::Device(_) | Location::HostNode));
        require(can_share || !is_shared, "this sort of pool cannot be shared")?;
        let has_ipc = driver.devices().iter().all(|device| device.capabilities().features.ipc);
        super::needs(has_ipc || !is_shared, "memory shared between processes")?;
        if properties.usage != 0 {
            return Err(Error::unsupported("a pool for hardware decompression"));
        }
        Self::new(
            driver,
            class,
            if is_shared { Origin::Exportable } else { Origin::Created },
            properties.maxSize as u64,
        )
        .inspect(|pool| check::created(pool))
    }

    /// Each pointer's own handle says where its memory is, so the pool's has only to be one that was exported.
    pub fn import(driver: &Driver, handle: SharedHandle) -> Result<Live<Self>> {
        open(driver, handle)?;
        Self::new(driver, Class::device(DeviceId(0)), Origin::Imported, 0)
    }

    pub fn export(&self, driver: &Driver) -> Result<SharedHandle> {
        require(self.is_exportable(), "the pool was not created for sharing")?;
        let backend = backend_of(driver)?;
        Ok(backend.create(None, backend.granularity(), Sharing::Exportable)?.export()?)
    }

    fn new(driver: &Driver, class: Class, origin: Origin, max_bytes: u64) -> Result<Live<Self>> {
        let state = State {
            shelf: Shelf::default(),
            used: Gauge::default(),
            reserved: Gauge::default(),
            release_threshold: 0,
            reuse: Reuse { follows_events: true, when_complete: true, by_waiting: true },
            permissions: Permissions::none(driver),
            tidy_at: 0,
        };
        let pool = LiveCheck::register(Self { class, origin, max_bytes, state: Mutex::new(state) })?;
        driver.memory.pools.all.lock().push(pool.clone());
        Ok(pool)
    }

    pub fn destroy(driver: &Driver, pool: &LiveCheck<Self>) -> Result {
        require(pool.origin != Origin::Default, "a default pool cannot be destroyed")?;
        pool.retire()?;
        if let Some(chosen) = driver.memory.pools.chosen.lock().get_mut(&pool.class)
            && *chosen.current == *pool
        {
            chosen.current = chosen.default.clone();
        }
        let mut state = pool.state.lock();
        state.release_threshold = 0;
        state.release_down_to(0);
        drop(state);
        driver.memory.pools.forget_the_dead();
        Ok(())
    }

    pub fn handle_types(&self) -> CUmemAllocationHandleType {
        if self.is_exportable() { CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR } else { CU_MEM_HANDLE_TYPE_NONE }
    }

    pub(super) fn is_exportable(&self) -> bool {
        self.origin == Origin::Exportable
    }

    pub(super) fn is_imported(&self) -> bool {
        self.origin == Origin::Imported
    }

    pub(super) fn device(&self) -> DeviceId {
        self.class.location().and_then(Location::device).unwrap_or(DeviceId(0))
    }

    /// `cuMemPoolTrimTo`.
    pub fn trim(&self, keep: u64) {
        let State { shelf, reserved, .. } = &mut *self.state.lock();
        shelf.release(|bytes| {
            let may_go = reserved.now - bytes >= keep;
            reserved.now -= if may_go { bytes } else { 0 };
            may_go
        });
    }

    /// Whether `location` has full access without asking.
    fn is_home(&self, location: Location) -> bool {
        match self.class {
            Class::Pinned(home) => home.device() == location.device(),
            Class::Managed(_) => true,
        }
    }

    pub(super) fn access(&self, location: Location) -> Access {
        if self.is_home(location) { Access::ReadWrite } else { self.state.lock().permissions.get(location) }
    }

    pub fn access_flags(&self, driver: &Driver, location: &CUmemLocation) -> Result<CUmemAccess_flags> {
        Ok(location::flags(self.access(parse_location(driver, location)?)))
    }

    pub fn set_access(&self, driver: &Driver, grants: &[CUmemAccessDesc]) -> Result {
        let grants = location::parse_grants(driver, grants)?;
        for &(location, access) in &grants {
            if access == Access::Read {
                return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "a pool cannot be read-only"));
            }
            if self.is_home(location) && access == Access::None {
                return Err(Error::new(CUDA_ERROR_INVALID_DEVICE, "a pool's own device always has access"));
            }
            require(self.is_home(location) || location.device().is_some(), "the host cannot reach a device's pool")?;
        }
        let mut state = self.state.lock();
        grants.into_iter().for_each(|(location, access)| state.permissions.set(location, access));
        Ok(())
    }
}

impl State {
    /// Releases unused blocks until at most `limit` bytes are reserved, or none is left.
    fn release_down_to(&mut self, limit: u64) {
        let Self { shelf, reserved, .. } = self;
        if reserved.now > limit {
            shelf.release(|bytes| {
                let must_go = reserved.now > limit;
                reserved.now -= if must_go { bytes } else { 0 };
                must_go
            });
        }
    }
}

impl Pools {
    fn forget_the_dead(&self) {
        self.all.lock().retain(|pool| pool.is_live() || pool.state.lock().reserved.now != 0);
    }
}

impl Memory {
    pub fn default_pool(&self, driver: &Driver, class: Class) -> Result<Live<Pool>> {
        self.with_chosen(driver, class, |chosen| chosen.default.clone())
    }

    pub fn current_pool(&self, driver: &Driver, class: Class) -> Result<Live<Pool>> {
        self.with_chosen(driver, class, |chosen| chosen.current.clone())
    }

    pub fn set_current_pool(&self, driver: &Driver, class: Class, pool: Live<Pool>) -> Result {
        require(pool.class == class && !pool.is_imported(), "the pool cannot allocate this sort of memory")?;
        self.with_chosen(driver, class, |chosen| chosen.current = pool)
    }

    fn with_chosen<R>(&self, driver: &Driver, class: Class, body: impl FnOnce(&mut Chosen) -> R) -> Result<R> {
        let mut all = self.pools.chosen.lock();
        if let Some(chosen) = all.get_mut(&class) {
            return Ok(body(chosen));
        }
        let default = Pool::new(driver, class, Origin::Default, 0)?;
        Ok(body(all.entry(class).or_insert(Chosen { current: default.clone(), default })))
    }
}
