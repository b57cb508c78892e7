//! State that the child of a `fork` starts afresh, since it may inherit a held lock and must not write the parent's
//! trace or print its summary.

use std::ops::Deref;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::sys;

static GENERATION: AtomicU32 = AtomicU32::new(1);

pub fn watch_forks() {
    extern "C" fn forked() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    sys::in_forked_child(forked);
}

/// Differs from that of every ancestor, and is never zero.
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// A value that is made at first use, and never freed.
pub struct PerProcess<T> {
    current: AtomicPtr<(u32, OnceLock<T>)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), make }
    }

    /// The value, if this process has used it.
    #[inline]
    pub fn existing(&self) -> Option<&T> {
        self.cell(self.current.load(Ordering::Acquire))?.get()
    }

    #[inline]
    fn cell(&self, pointer: *mut (u32, OnceLock<T>)) -> Option<&OnceLock<T>> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { pointer.as_ref() }.filter(|(made_in, _)| *made_in == generation()).map(|(_, cell)| cell)
    }

    #[cold]
    fn create(&self) -> &T {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            if let Some(cell) = self.cell(seen) {
                return cell.get_or_init(self.make);
            }
            let fresh = Box::into_raw(Box::new((generation(), OnceLock::new())));
            _ = self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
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
