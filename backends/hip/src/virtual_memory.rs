//! Virtual memory management: reserving addresses, creating device memory, and mapping the one to the other.
//!
//! HIP cannot make such memory on the host. Nor is it shared between processes here: an imported handle has no size, and
//! releases disagree on how a descriptor is passed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use hip_runtime_sys::*;
use parking_lot::Mutex;
use understudy_backend::{Access, Address, DeviceId, Error, Physical, Result, SharedHandle, Sharing, VirtualMemory};

use crate::device::Device;
use crate::runtime::{Runtime, call, call_out, warn_on_error};

/// NVIDIA's, which programs tend to assume.
const GRANULARITY: u64 = 2 << 20;
const NO_SHARING: Error = Error::Unsupported("sharing memory from cuMemCreate");

pub struct HipVirtualMemory {
    runtime: &'static Runtime,
    granularity: u64,
    /// What was really reserved for each range. HIP 6 ignores the alignment, so it may be more.
    reservations: Mutex<BTreeMap<Address, Reservation>>,
}

struct Reservation {
    start: Address,
    bytes: u64,
}

fn location(device: usize) -> hipMemLocation {
    hipMemLocation { type_: hipMemLocationTypeDevice, id: device as i32 }
}

fn properties(device: usize) -> hipMemAllocationProp {
    hipMemAllocationProp { type_: hipMemAllocationTypePinned, location: location(device), ..Default::default() }
}

impl HipVirtualMemory {
    pub fn new(runtime: &'static Runtime, devices: &[Device]) -> Result<Option<Self>> {
        if !devices.iter().all(|device| device.has_virtual_memory) {
            return Ok(None);
        }
        let mut granularity = GRANULARITY;
        for properties in (0..devices.len()).map(properties) {
            // SAFETY: it reads the properties, and writes one size.
            let own = unsafe {
                call_out!(runtime, hipMemGetAllocationGranularity(&properties, hipMemAllocationGranularityMinimum))
            };
            granularity = granularity.max(own? as u64);
        }
        Ok(Some(Self { runtime, granularity, reservations: Mutex::default() }))
    }
}

impl VirtualMemory for HipVirtualMemory {
    fn granularity(&self) -> u64 {
        self.granularity
    }

    fn reserve(&self, bytes: u64, alignment: u64, hint: Address) -> Result<Address> {
        let runtime = self.runtime;
        let alignment = alignment.max(self.granularity);
        let reserve = |bytes: u64, hint: Address| -> Result<Reservation> {
            // SAFETY: it does not follow the hint, and writes one pointer.
            let start =
                unsafe { call_out!(runtime, hipMemAddressReserve(bytes as usize, alignment as usize, hint, 0)) }?;
            Ok(Reservation { start, bytes })
        };
        let mut reservation = reserve(bytes, hint)?;
        if !reservation.start.is_multiple_of(alignment) {
            // SAFETY: it was reserved just now, and nothing is mapped in it.
            unsafe { call!(runtime, hipMemAddressFree(reservation.start, bytes as usize)) }?;
            reservation = reserve(bytes.checked_add(alignment).ok_or(Error::OutOfMemory)?, 0)?;
        }
        let address = reservation.start.next_multiple_of(alignment);
        self.reservations.lock().insert(address, reservation);
        Ok(address)
    }

    unsafe fn release(&self, address: Address, bytes: u64) {
        let reservation = self.reservations.lock().remove(&address).unwrap_or(Reservation { start: address, bytes });
        // SAFETY: `VirtualMemory::release` requires a reservation in which nothing is mapped.
        warn_on_error(unsafe { call!(self.runtime, hipMemAddressFree(reservation.start, reservation.bytes as usize)) });
    }

    fn create(&self, device: Option<DeviceId>, bytes: u64, sharing: Sharing) -> Result<Arc<dyn Physical>> {
        let device = device.ok_or(Error::Unsupported("host memory from cuMemCreate"))?;
        if sharing == Sharing::Exportable {
            return Err(NO_SHARING);
        }
        // SAFETY: it reads the properties, and writes one handle.
        let handle = unsafe { call_out!(self.runtime, hipMemCreate(bytes as usize, &properties(device.index()), 0)) }?;
        Ok(Arc::new(HipPhysical { runtime: self.runtime, handle, bytes }))
    }

    fn import(&self, _: SharedHandle) -> Result<Arc<dyn Physical>> {
        Err(NO_SHARING)
    }

    unsafe fn map(&self, address: Address, bytes: u64, memory: &dyn Physical, offset: u64) -> Result<()> {
        let memory: &HipPhysical = (memory as &dyn Any).downcast_ref().expect("memory comes back to its own back end");
        if offset != 0 {
            return Err(Error::Unsupported("mapping memory from an offset"));
        }
        // SAFETY: `VirtualMemory::map` requires a reserved, unmapped range. The handle is live while it is borrowed.
        unsafe { call!(self.runtime, hipMemMap(address, bytes as usize, 0, memory.handle, 0)) }
    }

    unsafe fn unmap(&self, address: Address, bytes: u64) -> Result<()> {
        // SAFETY: `VirtualMemory::unmap` requires a mapping that no unfinished command uses.
        unsafe { call!(self.runtime, hipMemUnmap(address, bytes as usize)) }
    }

    unsafe fn set_access(&self, address: Address, bytes: u64, access: &[Access]) -> Result<()> {
        let flags = |access: &Access| match access {
            Access::None => hipMemAccessFlagsProtNone,
            Access::Read => hipMemAccessFlagsProtRead,
            Access::ReadWrite => hipMemAccessFlagsProtReadWrite,
        };
        let describe = |(device, access)| hipMemAccessDesc { location: location(device), flags: flags(access) };
        // The last entry is for the host, and is not passed on.
        let list: Vec<_> = access[..access.len() - 1].iter().enumerate().map(describe).collect();
        // SAFETY: `VirtualMemory::set_access` requires a mapped range, and the list has that length.
        unsafe { call!(self.runtime, hipMemSetAccess(address, bytes as usize, list.as_ptr(), list.len())) }
    }
}

struct HipPhysical {
    runtime: &'static Runtime,
    handle: Opaque,
    bytes: u64,
}

impl Physical for HipPhysical {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn export(&self) -> Result<SharedHandle> {
        Err(NO_SHARING)
    }
}

impl Drop for HipPhysical {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner, and the driver keeps it while it is mapped.
        warn_on_error(unsafe { call!(self.runtime, hipMemRelease(self.handle)) });
    }
}
