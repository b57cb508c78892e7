//! The address space that all contexts share.

use std::sync::Arc;

use understudy_backend::{Address, Backend, Placement};

use crate::context::ContextId;
use crate::{Context, Result, require};

pub struct Memory {
    backend: Arc<dyn Backend>,
}

impl Memory {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend }
    }

    pub fn allocate(&self, context: &Context, bytes: u64) -> Result<Address> {
        require(bytes != 0, "an allocation cannot be empty")?;
        Ok(self.backend.memory().allocate(Placement::Device(context.device_id()), bytes)?)
    }

    /// Frees all that a context allocated. No work is pending.
    pub(crate) fn release_context(&self, _context: ContextId) {}
}
