//! Handles that an object gives out on demand, and that end with it.

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::handle::Object;
use crate::{Error, Live, LiveCheck, Result};

/// `None` once the owner has ended.
pub(super) struct Members<T>(Mutex<Option<FxHashMap<usize, Live<T>>>>);

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self(Mutex::new(Some(FxHashMap::default())))
    }
}

impl<T: Object> Members<T> {
    pub fn get_or_register(&self, index: usize, make: impl FnOnce() -> T) -> Result<Live<T>> {
        self.get_or_insert(index, || LiveCheck::register(make()))
    }

    pub fn get_or_insert(&self, key: usize, make: impl FnOnce() -> Result<Live<T>>) -> Result<Live<T>> {
        let mut members = self.0.lock();
        let members = members.as_mut().ok_or_else(|| Error::new(CUDA_ERROR_INVALID_HANDLE, "the code was unloaded"))?;
        if let Some(member) = members.get(&key) {
            return Ok(member.clone());
        }
        let member = make()?;
        members.insert(key, member.clone());
        Ok(member)
    }

    /// Lets go of those that have died by other means.
    pub fn prune(&self) {
        if let Some(members) = &mut *self.0.lock() {
            members.retain(|_, member| member.is_live());
        }
    }

    pub fn abandon(&self) {
        let Some(members) = self.0.lock().take() else { return };
        for member in members.values() {
            member.abandon();
        }
    }
}
