//! The operations that have used a region and may still race with others.
//!
//! A memcpy or memset writes no shadow cells. It is kept here as a range, against which later copies and kernels are
//! checked.

use std::sync::Arc;

use crate::footprint::Footprint;
use crate::order::StreamOp;

/// Older copies race with nothing.
const MAX_COPIES: usize = 256;

/// One side of a memcpy or memset.
#[derive(Clone)]
pub struct RangeAccess {
    pub operation: Arc<StreamOp>,
    pub footprint: Footprint,
    pub is_write: bool,
}

impl RangeAccess {
    pub fn noun(&self) -> &'static str {
        if self.is_write { "write" } else { "read" }
    }

    /// The note for it as the other side of a race.
    pub fn describe(&self) -> String {
        format!("the other access is a {} {}", self.noun(), self.operation.stack)
    }
}

#[derive(Default)]
pub struct RecentUses {
    /// Memcpys and memsets, the oldest first.
    pub copies: Vec<RangeAccess>,
    /// None of these happens before another.
    pub launches: Vec<Arc<StreamOp>>,
    /// The number of the last copy that was dropped for lack of room. It may have been a write.
    pub last_evicted: u64,
}

impl RecentUses {
    pub fn operations(&self) -> impl Iterator<Item = &Arc<StreamOp>> {
        self.launches.iter().chain(self.copies.iter().map(|copy| &copy.operation))
    }

    pub fn add_copy(&mut self, copy: RangeAccess) {
        if self.copies.len() == MAX_COPIES {
            self.last_evicted = self.copies.remove(0).operation.number;
        }
        self.copies.push(copy);
    }

    pub fn add_launch(&mut self, launch: &Arc<StreamOp>) {
        if !self.launches.iter().any(|other| Arc::ptr_eq(other, launch)) {
            self.launches.retain(|other| !launch.clock.covers(other));
            self.launches.push(Arc::clone(launch));
        }
    }
}
