//! A pool's freed blocks, and when each may be used again.
//!
//! A block freed in a stream is still in use until the stream gets there. Later work in the same stream may have it at
//! once; any other stream must know that the free has happened, or wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use understudy_backend::Event;

use crate::memory::block::Block;

/// How many blocks of a fitting size one allocation looks at.
const SEARCH: usize = 32;

/// Where a stream frees something.
#[derive(Clone)]
pub struct FreePoint {
    pub stream: u64,
    pub event: Arc<dyn Event>,
}

/// `None` stands for a free that has certainly happened. After a fault nothing counts as having happened.
pub fn has_happened(point: &Option<FreePoint>) -> bool {
    point.as_ref().is_none_or(|point| point.event.has_happened() == Ok(true))
}

#[derive(Default)]
pub struct Shelf {
    /// By size, and then by the order of freeing.
    blocks: BTreeMap<(u64, u64), (Block, Option<FreePoint>)>,
    frees: u64,
}

impl Shelf {
    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn put(&mut self, block: Block, point: Option<FreePoint>) {
        self.frees += 1;
        self.blocks.insert((block.bytes(), self.frees), (block, point));
    }

    /// Takes the tightest block that is at most a quarter too large and whose free `suits`.
    pub fn take(
        &mut self,
        bytes: u64,
        suits: impl Fn(&Option<FreePoint>) -> bool,
    ) -> Option<(Block, Option<FreePoint>)> {
        let fitting = self.blocks.range((bytes, 0)..=(bytes.saturating_add(bytes / 4), u64::MAX));
        let (&key, _) = fitting.take(SEARCH).find(|(_, (_, point))| suits(point))?;
        self.blocks.remove(&key)
    }

    /// Gives unused blocks back to the device, largest first, for as long as `wants` agrees to each one's size.
    pub fn release(&mut self, mut wants: impl FnMut(u64) -> bool) {
        let is_going =
            |(key, (_, point)): &(&(u64, u64), &(Block, Option<FreePoint>))| has_happened(point) && wants(key.0);
        let going: Vec<_> = self.blocks.iter().rev().filter(is_going).map(|(&key, _)| key).collect();
        going.iter().for_each(|key| drop(self.blocks.remove(key)));
    }

    pub fn pending(&self) -> impl Iterator<Item = &FreePoint> {
        self.blocks.values().filter_map(|(_, point)| point.as_ref())
    }
}
