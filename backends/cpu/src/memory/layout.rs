//! Where the device's addresses lie, and the memory behind them.
//!
//! ```text
//! start                         start + distance              start + 2 * distance
//! | the window: never mapped    | the backing                 | guard |
//! | slot 0 | slot 1 | ...       | slot 0 | slot 1 | ...       |
//! ```
//!
//! The program gets addresses in the *window*, at which the host faults. The memory is in the *backing*, at a distance
//! that is one bit. Pinned and managed memory are in the backing too, and the program gets those addresses as they are.
//!
//! Each device has a slot. So one test of an address's high bits, without the distance's, tells a kernel that the
//! address is in its device's slot, and setting that bit gives the host's address whichever half it was in.

use std::ops::Range;

use understudy_backend::{Address, DeviceId};
use understudy_ir::abi::DeviceWindow;

/// What a part of a slot is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Device(DeviceId),
    /// Pinned and managed memory. It is in the first device's slot, and the others reach it more slowly.
    Host,
    /// The reservations of virtual memory management. With one device they are in its slot, where the pages' protection
    /// says what it may do. With more they have a slot of their own, since each device has its own access.
    Reservations,
}

#[derive(Clone, Copy, Debug)]
pub struct AddressLayout {
    start: Address,
    distance: u64,
    slot_bytes: u64,
    devices: u32,
}

impl AddressLayout {
    /// `distance` is a power of two, and `start` a multiple of twice that.
    pub fn new(start: Address, distance: u64, devices: u32) -> Self {
        let slots = if devices == 1 { 1 } else { (devices + 1).next_power_of_two() };
        Self { start, distance, slot_bytes: distance / u64::from(slots), devices }
    }

    pub fn devices(&self) -> u32 {
        self.devices
    }

    #[inline(always)]
    pub fn distance(&self) -> u64 {
        self.distance
    }

    #[inline(always)]
    pub fn window(&self) -> Range<Address> {
        self.start..self.start + self.distance
    }

    /// What lets a kernel on `device` test and translate an address.
    #[inline]
    pub fn window_of(&self, device: DeviceId) -> DeviceWindow {
        let outside_bits = !(self.slot_bytes - 1) & !self.distance;
        DeviceWindow { tag: self.slot_start(device.0), outside_bits, backing_bit: self.distance }
    }

    /// Where the host finds the memory at an address. One outside the window is the host's already.
    #[inline(always)]
    pub fn to_host(self, address: Address) -> Address {
        if self.window().contains(&address) { address + self.distance } else { address }
    }

    /// The inverse of [`AddressLayout::to_host`].
    #[inline]
    pub fn to_program(self, host: Address) -> Address {
        let address = host.wrapping_sub(self.distance);
        if self.window().contains(&address) && !self.backing_of(Zone::Host).contains(&host) { address } else { host }
    }

    /// The device in whose zone a device address is.
    pub fn owner(&self, address: Address) -> Option<DeviceId> {
        let slot = u32::try_from(address.checked_sub(self.start)? / self.slot_bytes).ok()?;
        let is_in_zone = || self.backing_of(Zone::Device(DeviceId(slot))).contains(&(address + self.distance));
        (slot < self.devices && is_in_zone()).then_some(DeviceId(slot))
    }

    /// The host's addresses of a zone.
    #[inline]
    pub fn backing_of(&self, zone: Zone) -> Range<Address> {
        let (slot, quarters) = match zone {
            Zone::Device(device) => (device.0, 0..1),
            Zone::Host => (0, 1..2),
            Zone::Reservations if self.devices == 1 => (0, 2..4),
            Zone::Reservations => (self.devices, 0..4),
        };
        let at = |quarter: u64| self.slot_start(slot) + self.distance + quarter * (self.slot_bytes / 4);
        at(quarters.start)..at(quarters.end)
    }

    #[inline]
    fn slot_start(&self, slot: u32) -> Address {
        self.start + u64::from(slot) * self.slot_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_s_window_holds_its_own_zone_and_no_other_device_s() {
        for devices in [1, 2, 3, 16] {
            let layout = AddressLayout::new(2 << 44, 1 << 44, devices);
            for (device, other) in (0..devices).flat_map(|device| (0..devices).map(move |other| (device, other))) {
                let window = layout.window_of(DeviceId(device));
                let zone = layout.backing_of(Zone::Device(DeviceId(other)));
                for host in [zone.start, zone.end - 1] {
                    let address = layout.to_program(host);
                    assert!(layout.window().contains(&address) && layout.to_host(address) == host);
                    assert_eq!(layout.owner(address), Some(DeviceId(other)));
                    assert_eq!(window.translate(address), (device == other).then_some(host));
                }
                let reserved = layout.to_program(layout.backing_of(Zone::Reservations).start);
                assert_eq!((window.translate(reserved).is_some(), layout.owner(reserved)), (devices == 1, None));
                assert_eq!([0, 1 << 44, 4 << 44, u64::MAX].map(|address| window.translate(address)), [None; 4]);
            }
            let pinned = layout.backing_of(Zone::Host).start;
            assert_eq!(layout.to_program(pinned), pinned);
            assert_eq!(layout.window_of(DeviceId(0)).translate(pinned), Some(pinned));
        }
    }
}
