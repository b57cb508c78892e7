//! A pool's attributes.

use cuda_types::*;

use super::{Gauge, Pool, PoolClass};
use crate::memory::Location;
use crate::memory::pointer::AttributeValue;
use crate::{Error, Result, require};

impl Pool {
    pub fn attribute(&self, attribute: CUmemPool_attribute) -> Result<AttributeValue> {
        let state = self.state.lock();
        let location = self.class.location();
        Ok(match attribute {
            CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES => AttributeValue::U32(state.reuse.follows_events.into()),
            CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC => AttributeValue::U32(state.reuse.when_complete.into()),
            CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => AttributeValue::U32(state.reuse.by_waiting.into()),
            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => AttributeValue::U64(state.release_threshold),
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => AttributeValue::U64(state.reserved.now),
            CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => AttributeValue::U64(state.reserved.high),
            CU_MEMPOOL_ATTR_USED_MEM_CURRENT => AttributeValue::U64(state.used.now),
            CU_MEMPOOL_ATTR_USED_MEM_HIGH => AttributeValue::U64(state.used.high),
            CU_MEMPOOL_ATTR_ALLOCATION_TYPE => AttributeValue::U32(match self.class {
                PoolClass::Pinned(_) => CU_MEM_ALLOCATION_TYPE_PINNED.0,
                PoolClass::Managed(_) => CU_MEM_ALLOCATION_TYPE_MANAGED.0,
            }),
            CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES => AttributeValue::U32(self.handle_types().0),
            CU_MEMPOOL_ATTR_LOCATION_ID => AttributeValue::U32(location.map_or(CU_DEVICE_INVALID, Location::id) as u32),
            CU_MEMPOOL_ATTR_LOCATION_TYPE => {
                AttributeValue::U32(location.map_or(CU_MEM_LOCATION_TYPE_NONE, Location::type_).0)
            }
            CU_MEMPOOL_ATTR_MAX_POOL_SIZE => AttributeValue::U64(self.max_bytes),
            CU_MEMPOOL_ATTR_HW_DECOMPRESS_ENABLED => AttributeValue::U32(0),
            CU_MEMPOOL_ATTR_LOCALITY_DOMAIN_ID => AttributeValue::U32(u32::MAX),
            _ => return Err(Error::invalid_value("unknown attribute of a pool")),
        })
    }

    /// A high-water mark is reset, to what is in use now, by setting it to zero.
    pub fn set_attribute(&self, attribute: CUmemPool_attribute, value: u64) -> Result {
        let state = &mut *self.state.lock();
        let reset = |gauge: &mut Gauge| -> Result {
            require(value == 0, "a high mark can only be reset")?;
            gauge.high = gauge.now;
            Ok(())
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
