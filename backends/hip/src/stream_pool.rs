//! Reuses the streams of queues that were dropped, since destroying a stream would wait for its work.

use std::sync::Arc;

use parking_lot::Mutex;
use understudy_backend::{DeviceId, Result};

use crate::shared::SharedState;
use crate::stream::Stream;

pub struct StreamPool {
    pub shared: &'static SharedState,
    all: Mutex<Vec<Arc<Stream>>>,
    /// Those that no queue has. They may still be running its last work.
    released: Mutex<Vec<Arc<Stream>>>,
}

impl StreamPool {
    pub fn new(shared: &'static SharedState) -> Self {
        Self { shared, all: Mutex::default(), released: Mutex::default() }
    }

    /// Every stream that was ever made.
    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.all.lock().clone()
    }

    /// An idle stream that no queue has.
    pub fn acquire(&self, device: DeviceId, priority: i32) -> Result<Arc<Stream>> {
        if let Some(stream) = self.take_released(device, priority) {
            return Ok(stream);
        }
        let stream = Arc::new(Stream::new(self.shared, device, priority)?);
        self.all.lock().push(stream.clone());
        Ok(stream)
    }

    pub fn release(&self, stream: Arc<Stream>) {
        self.released.lock().push(stream);
    }

    fn take_released(&self, device: DeviceId, priority: i32) -> Option<Arc<Stream>> {
        // A stream that is found idle drops what it kept alive, which may be a queue. So the list is not locked meanwhile.
        let mut released = std::mem::take(&mut *self.released.lock());
        let suits = |stream: &Arc<Stream>| {
            stream.is_idle() == Ok(true) && stream.device == device && stream.priority == priority
        };
        let found = released.iter().position(suits).map(|index| released.swap_remove(index));
        self.released.lock().extend(released);
        found
    }
}
