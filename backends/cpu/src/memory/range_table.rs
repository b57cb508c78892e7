//! The ranges that kernels reach although they are in no device's zone: registered memory, memory with 32-bit
//! addresses, and the mappings of virtual memory management.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::RwLock;
use understudy_backend::{Access, Address, DeviceId};

use crate::sys::pages;

/// Addresses that one device can use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedRange {
    pub range: Range<Address>,
    /// From them to the host's.
    pub distance: u64,
    pub access: Access,
}

#[derive(Default)]
pub struct RangeTable {
    /// By their starts. No two overlap, but they may share a page.
    entries: RwLock<BTreeMap<Address, ListedRange>>,
}

struct ListedRange {
    bytes: u64,
    distance: u64,
    /// For each device. `None` gives them all every access.
    access: Option<Box<[Access]>>,
}

impl RangeTable {
    /// Lets every device use memory of the host's.
    pub fn add_host_memory(&self, address: Address, bytes: u64) {
        self.entries.write().insert(address, ListedRange { bytes, distance: 0, access: None });
    }

    /// Says what each device may do in a mapping.
    pub fn set_mapping(&self, address: Address, bytes: u64, distance: u64, access: &[Access]) {
        self.entries.write().insert(address, ListedRange { bytes, distance, access: Some(access.into()) });
    }

    pub fn remove(&self, address: Address) {
        self.entries.write().remove(&address);
    }

    /// A GPU maps whole pages, so a kernel reaches all of each page that an entry touches.
    pub fn find(&self, address: Address, device: DeviceId) -> Option<MappedRange> {
        let end_of_page = address | (pages::size() - 1);
        let entries = self.entries.read();
        let (&start, entry) = entries.range(..=end_of_page).next_back()?;
        let range = pages::enclosing(start, entry.bytes);
        let access = entry.access.as_ref().map_or(Access::ReadWrite, |access| access[device.index()]);
        (range.contains(&address) && access != Access::None).then_some(MappedRange {
            range,
            distance: entry.distance,
            access,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_page_is_reachable_until_its_last_registration_goes() {
        let table = RangeTable::default();
        let page = pages::size();
        let reaches = |address| table.find(address, DeviceId(0)).is_some();
        table.add_host_memory(2 * page - 8, 16);
        table.add_host_memory(2 * page + 100, 4);
        assert_eq!(
            [page - 1, page, 2 * page + 50, 3 * page - 1, 3 * page].map(reaches),
            [false, true, true, true, false]
        );
        table.remove(2 * page - 8);
        assert_eq!([2 * page - 1, 2 * page].map(reaches), [false, true]);
        table.remove(2 * page + 100);
        assert!(!reaches(2 * page) && !reaches(u64::MAX));
    }
}
