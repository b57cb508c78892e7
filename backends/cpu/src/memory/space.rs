//! The process's device address space: its place, which of its addresses are taken, and what else kernels can reach.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};
use understudy_backend::{Access, Address, DeviceId, Error, Result};
use understudy_ir::abi::WINDOW_GUARD_BYTES;

use super::free_ranges::FreeRanges;
use super::layout::{AddressLayout, Zone};
use super::range_table::{MappedRange, RangeTable};
use crate::sys::pages::{self, HUGE_PAGE, Protection};

/// The size of the window is the largest power of two between these that the process has room for.
const MAX_WINDOW_BITS: u32 = 44;
const MIN_WINDOW_BITS: u32 = 34;

pub struct AddressSpace {
    pub layout: AddressLayout,
    /// What kernels reach besides the zones that their device has.
    pub table: RangeTable,
    /// Whether the system keeps other mappings out. If not, the place is one where it puts none unasked.
    is_reserved: bool,
    /// By the host's addresses: for the host's zone, for that of reservations, and then for each device's.
    free: Box<[Mutex<FreeRanges>]>,
}

impl AddressSpace {
    /// A process has one, as it has one fault handler. Its place is chosen now, since sanitizers, the processor and the
    /// limit on the stack each move the process's map.
    pub fn of_process(devices: u32) -> Result<&'static AddressSpace> {
        static SPACE: OnceLock<Option<AddressSpace>> = OnceLock::new();
        match SPACE.get_or_init(|| AddressSpace::place(devices)) {
            Some(space) if space.layout.devices() == devices => Ok(space),
            Some(_) => Err(Error::Unsupported("a second number of devices in one process")),
            None => Err(Error::System("the process has no room for the device's addresses".into())),
        }
    }

    fn place(devices: u32) -> Option<AddressSpace> {
        let search = |find: fn(u64, u64) -> Option<Address>| {
            (MIN_WINDOW_BITS..=MAX_WINDOW_BITS).rev().map(|bits| 1 << bits).find_map(|distance: u64| {
                let start = find(2 * distance + WINDOW_GUARD_BYTES.min(distance), 2 * distance)?;
                Some(AddressLayout::new(start, distance, devices))
            })
        };
        let reserved = search(pages::reserve_vast);
        let layout = reserved.or_else(|| search(pages::find_unused))?;
        let zones = [Zone::Host, Zone::Reservations].into_iter().chain((0..devices).map(DeviceId).map(Zone::Device));
        let all_free = |zone| {
            // A kernel tests lane 0's address, which may lie before the allocation if that lane is inactive.
            let Range { start, end } = layout.backing_of(zone);
            let unused = ((end - start) / 64).next_multiple_of(HUGE_PAGE);
            let mut free = FreeRanges::default();
            free.add(start + unused..end - unused);
            Mutex::new(free)
        };
        let free = zones.map(all_free).collect();
        Some(AddressSpace { layout, table: RangeTable::default(), is_reserved: reserved.is_some(), free })
    }

    /// The zone's unused addresses, in whole huge pages.
    pub fn free_addresses(&self, zone: Zone) -> MutexGuard<'_, FreeRanges> {
        let index = match zone {
            Zone::Host => 0,
            Zone::Reservations => 1,
            Zone::Device(device) => 2 + device.index(),
        };
        self.free[index].lock()
    }

    /// Takes away whatever is mapped in a range of this space, so that any access to it faults.
    ///
    /// # Safety
    /// The range is the caller's, and its contents are not needed.
    pub unsafe fn unmap(&self, range: Range<Address>) -> io::Result<()> {
        // SAFETY: the range is the caller's, and its contents are not needed.
        unsafe {
            if self.is_reserved {
                return pages::replace(range, Protection::None);
            }
            pages::unmap(range);
        }
        Ok(())
    }

    /// The range round `address` that a kernel on `device` can use, if there is one outside that device's window.
    /// `peers` has a bit for each other device whose memory it may use.
    pub fn find_reachable(&self, address: Address, device: DeviceId, peers: u32) -> Option<MappedRange> {
        let host_zone = self.layout.backing_of(Zone::Host);
        if host_zone.contains(&address) {
            return Some(MappedRange { range: host_zone, distance: 0, access: Access::ReadWrite });
        }
        let Some(owner) = self.layout.owner(address) else { return self.table.find(address, device) };
        let distance = self.layout.distance();
        let Range { start, end } = self.layout.backing_of(Zone::Device(owner));
        let zone = MappedRange { range: start - distance..end - distance, distance, access: Access::ReadWrite };
        (peers & owner.bit() != 0).then_some(zone)
    }
}
