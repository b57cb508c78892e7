//! Which 64-bit addresses a kernel can use, and where the host finds them.
//!
//! | An address in | Is the host's | For |
//! |---|---|---|
//! | The device's [window](understudy_ir::abi::DeviceWindow) | With the backing's bit set | Any access. The hardware faults where nothing is mapped |
//! | The block's shared memory | As it is | Generic accesses |
//! | The block's local memory | As it is | Generic loads and stores |
//! | The parameters, the grid's workspace or the bounds caches | As it is | Any access |
//! | What [`find_reachable`](crate::memory::AddressSpace::find_reachable) gives | At its distance | The access that it allows |
//!
//! On a GPU all threads have the same generic addresses for their local memory, so one thread's pointer is harmless in
//! another. Here they differ, and a generic address is therefore held to the local memory of the whole block.

use std::cell::Cell;
use std::ops::Range;

use understudy_backend::{Access, Address, FaultKind};
use understudy_ir::Space;
use understudy_ir::abi::{Context, ReachableRange};
use understudy_ir::effects::Action;

use super::launch_state::LaunchState;
use crate::sys::pages;

/// How a kernel uses an address.
#[derive(Clone, Copy)]
pub struct AddressUse {
    pub space: Space,
    pub action: Action,
    pub bytes: u64,
}

impl AddressUse {
    pub const fn read(space: Space, bytes: u64) -> AddressUse {
        AddressUse { space, action: Action::Read, bytes }
    }
}

/// What a running block needs for addresses outside its device's window.
pub struct Reach<'a> {
    launch: &'a LaunchState,
    shared: Range<Address>,
    local: Range<Address>,
    bounds_caches: Range<Address>,
    /// The last range that was looked up and allows every access.
    remembered: Cell<ReachableRange>,
}

impl<'a> Reach<'a> {
    #[inline]
    pub fn new(launch: &'a LaunchState, abi: &Context, bounds_cache_bytes: u64) -> Self {
        let local_bytes = u64::from(abi.local_bytes) * u64::from(launch.threads_per_block());
        Reach {
            launch,
            shared: abi.shared..abi.shared + u64::from(abi.shared_bytes),
            local: abi.local..abi.local + local_bytes,
            bounds_caches: abi.bounds_caches..abi.bounds_caches + bounds_cache_bytes,
            remembered: Cell::default(),
        }
    }

    pub fn remembered(&self) -> ReachableRange {
        self.remembered.get()
    }

    /// The host's address for one outside the window, if the kernel may use it so.
    #[inline]
    pub fn translate(&self, address: Address, how: AddressUse) -> Option<Address> {
        let holds = |range: &Range<Address>| range.contains(&address) && how.bytes <= range.end - address;
        if how.space == Space::Generic {
            let is_atomic = matches!(how.action, Action::Update(_));
            if holds(&self.shared) || (holds(&self.local) && !is_atomic) {
                return Some(address);
            }
        }
        let ReachableRange { start, bytes, distance } = self.remembered.get();
        if holds(&(start..start + bytes)) {
            return Some(address + distance);
        }
        if holds(&self.bounds_caches) || self.launch.own_memory().iter().any(holds) {
            return Some(address);
        }
        self.look_up(address, how.action)
    }

    #[cold]
    fn look_up(&self, address: Address, action: Action) -> Option<Address> {
        let found = self.launch.space.find_reachable(address, self.launch.device, self.launch.peers)?;
        if found.access == Access::ReadWrite {
            let Range { start, end } = found.range;
            self.remembered.set(ReachableRange { start, bytes: end - start, distance: found.distance });
        }
        (found.access == Access::ReadWrite || action == Action::Read).then_some(address + found.distance)
    }

    /// The fault of an address that [`Reach::translate`] has refused, and the words that follow the kernel's name.
    #[cold]
    pub fn explain(&self, address: Address) -> (FaultKind, String) {
        let wrong_space = |what| (FaultKind::InvalidAddressSpace, format!("used an address in {what} ({address:#x})"));
        if self.shared.contains(&address) {
            return wrong_space("shared memory as a global one");
        }
        if self.local.contains(&address) {
            return wrong_space("local memory as a global one, or for an atomic");
        }
        let reason = self.reason(address).map(|reason| format!(", {reason}")).unwrap_or_default();
        (FaultKind::IllegalAddress, format!("used an illegal address ({address:#x}){reason}"))
    }

    fn reason(&self, address: Address) -> Option<String> {
        /// An address this near to the block's memory is taken for an overrun of it.
        const NEAR: u64 = 32 << 10;
        let is_near = |range: &Range<Address>| (range.start.saturating_sub(NEAR)..range.end + NEAR).contains(&address);
        let layout = self.launch.space.layout;
        if is_near(&self.shared) {
            Some(format!("outside its shared memory, which has {} bytes", self.shared.end - self.shared.start))
        } else if is_near(&self.local) {
            Some("outside its local memory".into())
        } else if let Some(owner) = layout.owner(address) {
            Some(format!("in memory of device {}, without peer access", owner.0))
        } else if layout.window().contains(&address) {
            Some(format!("in no mapping that gives device {} this access", self.launch.device.0))
        } else if address < 1 << 56 && pages::is_mapped(pages::enclosing(address, 1)) {
            Some("in host memory that is not pinned, registered or managed".into())
        } else {
            None
        }
    }
}
