//! A pool's attributes.

use cuda_types::*;

use super::{Class, Pool};
use crate::memory::Location;
use crate::memory::pointer::Value;
use crate::{Error, Result, require};

impl Pool {
    pub fn attribute(&self, attribute: CUmemPool_attribute) -> Result<Value> {
        let (state, location) = (self.state.lock(), self.class.location());
        Ok(match attribute {
            CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES => Value::U32(state.reuse.follows_events.into()),
            CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC => Value::U32(state.reuse.when_complete.into()),
            CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => Value::U32(state.reuse.by_waiting.into()),
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => Value::U64(state.release_threshold),
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => Value::U64(state.reserved.now),
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => Value::U64(state.reserved.high),
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT => Value::U64(state.used.now),
            CU_MEMPOOL_ATTR_USED_MEM_HIGH => Value::U64(state.used.high),
            CU_MEMPOOL_ATTR_ALLOCATION_TYPE => Value::U32(match self.class {
                Class::Pinned(_) => CU_MEM_ALLOCATION_TYPE_PINNED.0,
                Class::Managed(_) => CU_MEM_ALLOCATION_TYPE_MANAGED.0,
            }),
            CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES => Value::U32(self.handle_types().0),
            CU_MEMPOOL_ATTR_LOCATION_ID => Value::U32(location.map_or(CU_DEVICE_INVALID, Location::id) as u32),
            CU_MEMPOOL_ATTR_LOCATION_TYPE => Value::U32(location.map_or(CU_MEM_LOCATION_TYPE_NONE, Location::type_).0),
            CU_MEMPOOL_ATTR_MAX_POOL_SIZE => Value::U64(self.max_bytes),
            CU_MEMPOOL_ATTR_HW_DECOMPRESS_ENABLED => Value::U32(0),
            CU_MEMPOOL_ATTR_LOCALITY_DOMAIN_ID => Value::U32(u32::MAX),
            _ => return Err(Error::invalid_value("unknown attribute of a pool")),
        })
    }

    /// A high mark is reset, to what is in use now, by setting it to zero.
    pub fn set_attribute(&self, attribute: CUmemPool_attribute, value: u64) -> Result {
        let state = &mut *self.state.lock();
        let reset = |gauge: &mut super::Gauge| {
            require(value == 0, "a high mark can only be reset").map(|()| gauge.high = gauge.now)
        };
        match attribute {
            CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES => state.reuse.follows_events = value != 0,
            CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC => state.reuse.when_complete = value != 0,
            CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => state.reuse.by_waiting = value != 0,
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => state.release_threshold = value,
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => reset(&mut state.reserved)?,
            CU_MEMPOOL_ATTR_USED_MEM_HIGH => reset(&mut state.used)?,
            _ => return Err(Error::invalid_value("the attribute cannot be set")),
        }
        Ok(())
    }
}
