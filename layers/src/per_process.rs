//! State that the child of a `fork` starts afresh, since it may inherit a held lock and must not write the parent's
//! trace or print its summary.

use std::ops::Deref;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::sys::fork_generation;

/// One process's value.
struct Instance<T> {
    generation: u32,
    value: OnceLock<T>,
}

/// A value that is made at first use, and never freed.
pub struct PerProcess<T> {
    current: AtomicPtr<Instance<T>>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), make }
    }

    /// The value, if this process has used it.
    #[inline]
    pub fn existing(&self) -> Option<&T> {
        self.load().ok()?.get()
    }

    /// This process's cell, or else the pointer that stands in its place: null, or an ancestor's.
    #[inline]
    fn load(&self) -> Result<&OnceLock<T>, *mut Instance<T>> {
        let pointer = self.current.load(Ordering::Acquire);
        // SAFETY: the pointer is null or comes from a box that is never freed.
        match unsafe { pointer.as_ref() } {
            Some(instance) if instance.generation == fork_generation() => Ok(&instance.value),
            _ => Err(pointer),
        }
    }

    #[cold]
    fn create(&self) -> &T {
        loop {
            let stale = match self.load() {
                Ok(cell) => return cell.get_or_init(self.make),
                Err(stale) => stale,
            };
            let fresh = Box::into_raw(Box::new(Instance { generation: fork_generation(), value: OnceLock::new() }));
            // If another thread wins, its instance serves as well.
            _ = self.current.compare_exchange(stale, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}

impl<T: Send + Sync> Deref for PerProcess<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.existing().unwrap_or_else(|| self.create())
    }
}

/// Locks regardless of an earlier panic, which must not stop the program's calls.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
