//! Creating, sharing and destroying pools, and selecting the one that `cuMemAllocAsync` uses.

use cuda_types::*;
use understudy_backend::{DeviceId, SharedHandle, Sharing};

use super::registry::Selection;
use super::{Pool, PoolClass, PoolOrigin};
use crate::error::require_feature;
use crate::memory::virtual_memory::{backend_of, import_handle};
use crate::memory::{Location, Memory, location};
use crate::{Driver, Error, Live, LiveCheck, Result, require};

impl Pool {
    pub fn create(driver: &Driver, properties: &CUmemPoolProps) -> Result<Live<Self>> {
        let class = PoolClass::parse(driver.devices(), &properties.location, properties.allocType)?;
        location::check_handle_types(properties.handleTypes)?;
        let is_shared = properties.handleTypes != CU_MEM_HANDLE_TYPE_NONE;
        let can_share = matches!(class, PoolClass::Pinned(Location::Device(_) | Location::HostNode));
        require(can_share || !is_shared, "this sort of pool cannot be shared")?;
        let has_ipc = driver.devices().iter().all(|device| device.capabilities().features.ipc);
        require_feature(has_ipc || !is_shared, "memory shared between processes")?;
        if properties.usage != 0 {
            return Err(Error::unsupported("a pool for hardware decompression"));
        }
        let origin = if is_shared { PoolOrigin::Exportable } else { PoolOrigin::Created };
        let pool = Self::register(driver, class, origin, properties.maxSize as u64)?;
        pool.report_created(&driver.hooks);
        Ok(pool)
    }

    /// Each pointer's own handle says where its memory is, so the pool's has only to be one that was exported.
    pub fn import(driver: &Driver, handle: SharedHandle) -> Result<Live<Self>> {
        import_handle(driver, handle)?;
        Self::register(driver, PoolClass::device(DeviceId(0)), PoolOrigin::Imported, 0)
    }

    pub fn export(&self, driver: &Driver) -> Result<SharedHandle> {
        require(self.is_exportable(), "the pool was not created for sharing")?;
        let backend = backend_of(driver)?;
        Ok(backend.create(None, backend.granularity(), Sharing::Exportable)?.export()?)
    }

    fn register(driver: &Driver, class: PoolClass, origin: PoolOrigin, max_bytes: u64) -> Result<Live<Self>> {
        let pool = LiveCheck::register(Self::new(driver.devices(), class, origin, max_bytes))?;
        driver.memory.pools.all.lock().push(pool.clone());
        Ok(pool)
    }

    pub fn destroy(driver: &Driver, pool: &LiveCheck<Self>) -> Result {
        require(pool.origin != PoolOrigin::Default, "a default pool cannot be destroyed")?;
        pool.retire()?;
        if let Some(selection) = driver.memory.pools.selections.lock().get_mut(&pool.class)
            && *selection.current == *pool
        {
            selection.current = selection.default.clone();
        }
        let mut state = pool.state.lock();
        state.release_threshold = 0;
        state.release_down_to(0);
        drop(state);
        driver.memory.pools.forget_destroyed();
        Ok(())
    }
}

impl Memory {
    pub fn default_pool(&self, driver: &Driver, class: PoolClass) -> Result<Live<Pool>> {
        self.with_selection(driver, class, |selection| selection.default.clone())
    }

    pub fn current_pool(&self, driver: &Driver, class: PoolClass) -> Result<Live<Pool>> {
        self.with_selection(driver, class, |selection| selection.current.clone())
    }

    pub fn set_current_pool(&self, driver: &Driver, class: PoolClass, pool: Live<Pool>) -> Result {
        require(pool.class == class && !pool.is_imported(), "the pool cannot allocate this sort of memory")?;
        self.with_selection(driver, class, |selection| selection.current = pool)
    }

    /// A class's default pool is made at first use.
    fn with_selection<R>(
        &self,
        driver: &Driver,
        class: PoolClass,
        body: impl FnOnce(&mut Selection) -> R,
    ) -> Result<R> {
        let mut selections = self.pools.selections.lock();
        if let Some(selection) = selections.get_mut(&class) {
            return Ok(body(selection));
        }
        let default = Pool::register(driver, class, PoolOrigin::Default, 0)?;
        Ok(body(selections.entry(class).or_insert(Selection { current: default.clone(), default })))
    }
}
