//! A pool's freed buffers, and when each may be used again.
//!
//! A buffer freed in a stream is still in use until the stream gets there. Later work in the same stream may have it at
//! once; any other stream must know that the free has happened, or be ordered after it.

use std::collections::BTreeMap;
use std::sync::Arc;

use understudy_backend::Event;

use crate::memory::buffer::Buffer;
use crate::stream::Tick;

/// How many buffers of a fitting size one allocation looks at.
const MAX_CANDIDATES: usize = 32;

/// Where a stream frees something.
#[derive(Clone)]
pub struct FreePoint {
    pub tick: Tick,
    pub event: Arc<dyn Event>,
}

/// `None` stands for a free that has certainly happened. After a fault nothing counts as having happened.
pub fn has_happened(point: &Option<FreePoint>) -> bool {
    point.as_ref().is_none_or(|point| point.event.has_happened() == Ok(true))
}

pub struct FreeBuffer {
    pub buffer: Buffer,
    pub point: Option<FreePoint>,
}

#[derive(Default)]
pub struct FreeList {
    /// By size, and then by the order of freeing.
    buffers: BTreeMap<(u64, u64), FreeBuffer>,
    frees: u64,
}

impl FreeList {
    pub fn len(&self) -> usize {
        self.buffers.len()
    }

    pub fn put(&mut self, buffer: Buffer, point: Option<FreePoint>) {
        self.frees += 1;
        self.buffers.insert((buffer.bytes(), self.frees), FreeBuffer { buffer, point });
    }

    /// Best fit: takes the smallest buffer that is at most a quarter too large and whose free `suits`.
    pub fn take(&mut self, bytes: u64, suits: impl Fn(&Option<FreePoint>) -> bool) -> Option<FreeBuffer> {
        let fitting = self.buffers.range((bytes, 0)..=(bytes.saturating_add(bytes / 4), u64::MAX));
        let (&key, _) = fitting.take(MAX_CANDIDATES).find(|(_, free)| suits(&free.point))?;
        self.buffers.remove(&key)
    }

    /// Gives unused buffers back to the device, largest first, for as long as `wants` agrees to each one's size.
    pub fn release(&mut self, mut wants: impl FnMut(u64) -> bool) {
        let unused = self.buffers.iter().rev().filter(|(_, free)| has_happened(&free.point));
        let keys: Vec<_> = unused.map(|(&key, _)| key).filter(|&(bytes, _)| wants(bytes)).collect();
        for key in keys {
            self.buffers.remove(&key);
        }
    }

    /// Lets every stream have the buffers whose free has happened.
    pub fn settle(&mut self) {
        for free in self.buffers.values_mut().filter(|free| has_happened(&free.point)) {
            free.point = None;
        }
    }

    pub fn pending(&self) -> impl Iterator<Item = &FreePoint> {
        self.buffers.values().filter_map(|free| free.point.as_ref())
    }
}
