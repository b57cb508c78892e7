//! The values that conditional nodes test.
//!
//! A conditional handle is the device address of its value, so a kernel's `cudaGraphSetConditional` is a plain store.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::Address;

use crate::memory::DriverBuffer;
use crate::{Error, Result, require};

pub(super) struct Condition {
    pub context: CUcontext,
    /// A `u32`.
    value: DriverBuffer,
    /// What each launch starts with, if anything.
    pub default: Option<u32>,
    has_node: AtomicBool,
}

impl Condition {
    pub const BYTES: u64 = size_of::<u32>() as u64;

    pub fn address(&self) -> Address {
        self.value.address()
    }

    pub fn has_node(&self) -> bool {
        self.has_node.load(Ordering::Relaxed)
    }
}

/// A driver's conditions, by handle. Graphs and their snapshots own them.
#[derive(Default)]
pub(crate) struct Conditions(Mutex<FxHashMap<CUgraphConditionalHandle, Weak<Condition>>>);

impl Conditions {
    /// `value` has [`Condition::BYTES`] bytes.
    pub(super) fn add(&self, context: CUcontext, value: DriverBuffer, default: Option<u32>) -> Arc<Condition> {
        let condition = Arc::new(Condition { context, value, default, has_node: AtomicBool::new(false) });
        let mut known = self.0.lock();
        known.retain(|_, condition| condition.strong_count() > 0);
        known.insert(condition.address(), Arc::downgrade(&condition));
        condition
    }

    /// Finds the condition for a new node in `context`. Each serves one node.
    pub(super) fn take_for_node(&self, handle: CUgraphConditionalHandle, context: CUcontext) -> Result<Arc<Condition>> {
        let condition = self.0.lock().get(&handle).and_then(Weak::upgrade);
        let condition = condition.ok_or_else(|| Error::invalid_value("unknown conditional handle"))?;
        require(condition.context == context, "the conditional handle belongs to another context")?;
        let had_node = condition.has_node.swap(true, Ordering::Relaxed);
        require(!had_node, "the conditional handle belongs to another node")?;
        Ok(condition)
    }
}
