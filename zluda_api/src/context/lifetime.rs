//! Creating and destroying contexts.

use std::sync::atomic::Ordering;

use cuda_types::*;

use super::{ApiVersion, Context, ContextId, ContextKind, Settings, check_flags};
use crate::{Device, Driver, Error, Result};

impl Context {
    /// Creates a context and pushes it on this thread's stack.
    pub fn create(driver: &'static Driver, device: &Device, flags: u32, api: ApiVersion) -> Result<&'static Self> {
        driver.check()?;
        check_flags(flags)?;
        let context = Self::new_inactive(driver, device.id(), ContextKind::Created, api)?;
        context.set_flags(flags)?;
        context.activate();
        context.push();
        Ok(context)
    }

    pub(super) fn activate(&'static self) {
        self.id.store(self.driver.new_id(), Ordering::Release);
        self.driver.active_contexts.lock().push(self);
    }

    pub fn attach(&self) {
        self.attachments.fetch_add(1, Ordering::Relaxed);
    }

    /// Undoes one attachment, or the creation. A primary context goes by its own count.
    pub fn detach(&'static self) -> Result {
        let was_last = self.active()?.attachments.fetch_sub(1, Ordering::Relaxed) == 1;
        if was_last && self.kind == ContextKind::Created { self.destroy() } else { Ok(()) }
    }

    pub fn destroy(&'static self) -> Result {
        if self.kind != ContextKind::Created {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "only a created context can be destroyed"));
        }
        self.active()?.prepare_to_deactivate();
        self.deactivate();
        if Self::top() == Some(self) {
            Self::pop()?;
        }
        Ok(())
    }

    /// Runs the destructors of stored values and waits for pending work, while the context still works.
    pub(super) fn prepare_to_deactivate(&self) {
        self.storage.destroy_values();
        // A fault has already dropped all pending work, and stays on record for later calls.
        let _ = self.drain();
    }

    /// Frees all that the context owns. False if it was not active.
    pub(super) fn deactivate(&self) -> bool {
        let id = ContextId(self.id.swap(0, Ordering::AcqRel));
        if id.0 == 0 {
            return false;
        }
        let _ = self.drain();
        // Other contexts may have work pending on this one's memory.
        let _ = self.driver.synchronize();
        self.driver.active_contexts.lock().retain(|other| *other != self);
        let owned = std::mem::take(&mut *self.owned.lock());
        for (handle, abandon) in owned {
            abandon(handle);
        }
        // The program destroys a green context's streams itself, afterwards if it likes.
        if self.kind != ContextKind::Green {
            for stream in self.streams.all() {
                stream.abandon();
            }
            self.streams.forget_destroyed();
        }
        self.descriptors.clear();
        self.driver.memory.release_context(id);
        self.peers.lock().clear();
        *self.settings.lock() = Settings::default();
        true
    }
}
