//! Values that a client keeps with a context, by key. The runtime keeps its own state here.
//!
//! It fetches that state on nearly every call, so reading takes no lock and writes no memory. There is about one key
//! for each copy of the runtime in the process: entries are a list that only grows, and are emptied in place.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;

/// Runs, with no lock held, if the context ends while the value is stored.
pub type Destructor = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct ContextStorage {
    first: OnceLock<Box<StoredValue>>,
}

#[derive(Default)]
struct StoredValue {
    key: usize,
    value: AtomicUsize,
    present: AtomicBool,
    /// Its lock also orders the entry's writers.
    destructor: Mutex<Option<Destructor>>,
    rest: ContextStorage,
}

impl StoredValue {
    fn empty(&self) -> Option<Destructor> {
        let mut destructor = self.destructor.lock();
        self.present.store(false, Ordering::Release);
        destructor.take()
    }
}

impl ContextStorage {
    #[inline]
    fn entries(&self) -> impl Iterator<Item = &StoredValue> {
        std::iter::successors(self.first.get(), |entry| entry.rest.first.get()).map(|entry| &**entry)
    }

    #[inline]
    pub fn get(&self, key: usize) -> Option<usize> {
        let entry = self.entries().find(|entry| entry.key == key)?;
        entry.present.load(Ordering::Acquire).then(|| entry.value.load(Ordering::Acquire))
    }

    pub fn put(&self, key: usize, value: usize, destructor: Option<Destructor>) {
        let entry = self.first.get_or_init(|| Box::new(StoredValue { key, ..StoredValue::default() }));
        if entry.key != key {
            return entry.rest.put(key, value, destructor);
        }
        let mut slot = entry.destructor.lock();
        *slot = destructor;
        entry.value.store(value, Ordering::Release);
        entry.present.store(true, Ordering::Release);
    }

    /// Forgets a value without running its destructor.
    pub fn remove(&self, key: usize) {
        if let Some(entry) = self.entries().find(|entry| entry.key == key) {
            entry.empty();
        }
    }

    pub(super) fn destroy_values(&self) {
        for destructor in self.entries().filter_map(StoredValue::empty) {
            destructor();
        }
    }
}
