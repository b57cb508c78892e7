//! Address translation for `--check=host`, under which a device address is one at which the host faults.
//!
//! Linux maps from the top of a 47-bit space down, so memory lies at `0x7xxx_xxxx_xxxx` and nothing at
//! `0x3xxx_xxxx_xxxx`. The program gets addresses in the second range, and copies and kernels translate them back.

use understudy_ir::instrument::AddressWindow;

pub const WINDOW: AddressWindow = AddressWindow { shift: 44, tag: 3, distance: 4 << 44 };

pub fn is_in_window(address: u64) -> bool {
    address >> WINDOW.shift == WINDOW.tag
}

/// The device address of a host address. Memory that lies out of the window's reach keeps its address.
pub fn to_device(address: u64) -> u64 {
    let moved = address.wrapping_sub(WINDOW.distance);
    if is_in_window(moved) { moved } else { address }
}

/// The host address of a device address. Any other address stays as it is.
pub fn to_host(address: u64) -> u64 {
    if is_in_window(address) { address + WINDOW.distance } else { address }
}
