//! Allocating and freeing plain device memory, for the program and for the driver itself.

use understudy_backend::{Address, DeviceId, Placement};

use super::Memory;
use super::address_map::starting_at;
use super::advice::Advice;
use super::allocation::{Allocation, AllocationKind, AllocationOwner};
use super::buffer::{ALLOCATION_UNIT, out_of_memory};
use super::non_owned::DriverBuffer;
use crate::{Context, Driver, Result, require};

/// What the pitch of a pitched allocation is a multiple of, as on NVIDIA's devices.
const PITCH_ALIGNMENT: u64 = 512;

impl Memory {
    /// `cuMemAlloc`.
    #[inline]
    pub fn allocate(&'static self, context: &Context, bytes: u64) -> Result<Address> {
        require(bytes != 0, "an allocation cannot be empty")?;
        self.hooks().before_allocation()?;
        let buffer = self.allocate_buffer(context.device_placement(), bytes)?;
        Ok(self.address_map.write().insert(
            buffer.address(),
            bytes,
            context.allocation_owner(),
            AllocationKind::Device(buffer),
        ))
    }

    /// `cuMemAllocPitch`: the address and the pitch.
    pub fn allocate_pitched(
        &'static self,
        context: &Context,
        width: u64,
        height: u64,
        element_bytes: u32,
    ) -> Result<(Address, u64)> {
        require(matches!(element_bytes, 4 | 8 | 16), "an element has 4, 8 or 16 bytes")?;
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).unwrap_or(u64::MAX);
        Ok((self.allocate(context, pitch.saturating_mul(height))?, pitch))
    }

    /// Memory for a module's variable or the driver's own data, with arbitrary contents. `alignment` is a power of two.
    /// A library's managed variables have no context.
    pub(crate) fn allocate_driver_buffer(
        &'static self,
        context: Option<&Context>,
        bytes: u64,
        alignment: u64,
        is_managed: bool,
    ) -> Result<DriverBuffer> {
        let owner = context.map_or(AllocationOwner::device(DeviceId(0)), Context::allocation_owner);
        let placement = match context.filter(|_| !is_managed).map(Context::device_placement) {
            Some(Placement::Device(device)) => Placement::DriverData(device),
            Some(placement) => placement,
            None => Placement::Managed,
        };
        let bytes = bytes.max(1);
        let padding = alignment.saturating_sub(ALLOCATION_UNIT);
        let buffer = self.allocate_buffer(placement, bytes.checked_add(padding).ok_or_else(out_of_memory)?)?;
        let address = buffer.address().next_multiple_of(alignment.max(1));
        self.address_map.write().insert(
            address,
            bytes,
            owner,
            AllocationKind::DriverOwned(is_managed.then(Advice::default)),
        );
        Ok(DriverBuffer::new(&self.address_map, address, buffer))
    }

    /// `cuMemFree`, which takes any context's memory and needs no context itself.
    #[inline]
    pub fn free(&self, driver: &Driver, address: Address) -> Result {
        if address == 0 {
            return Ok(());
        }
        match self.remove_when_unused(driver, address, starting_at(address, AllocationKind::is_freeable)) {
            Ok(allocation) if allocation.kind.pool().is_none() => {}
            Ok(allocation) => self.pools.recycle(*allocation, None),
            Err(error) => {
                let buffer = self.freeable_graph_buffer(address).ok_or_else(|| self.refused_free(address, error))?;
                driver.synchronize()?;
                buffer.set_live(false);
            }
        }
        Ok(())
    }

    /// Removes an allocation from the map. It waits for pending work first, unless the call is going to be refused.
    #[inline]
    pub(super) fn remove_when_unused(
        &self,
        driver: &Driver,
        address: Address,
        may_remove: impl Fn(Option<&Allocation>) -> Result,
    ) -> Result<Box<Allocation>> {
        if !driver.try_elide_wait() {
            may_remove(self.address_map.read().find(address).ok())?;
            driver.synchronize()?;
        }
        let allocation = self.address_map.write().remove(address, may_remove)?;
        self.hooks().freed(address);
        Ok(allocation)
    }
}
