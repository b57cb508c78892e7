//! Under `--check=host`, the program knows device memory by addresses at which the host finds nothing.
//!
//! Linux maps from the top of a 47-bit space down, and has no use for the sixteenth that those addresses lie in.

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
