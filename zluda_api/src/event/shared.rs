//! An event's state in device memory that processes share.
//!
//! The first word counts records. Record `n` stores `n` in a slot of a ring when its stream gets there, and a wait is a
//! wait for that slot. With a single slot, a late record in a slow stream could hide a newer one that had finished.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Address, Command, Comparison, IpcHandle, Placement, Timing, Word};

use crate::{Context, Error, Result, Stream, require};

const SLOTS: u32 = 255;
/// Large enough to have its pages to itself, since sharing may move them.
const BYTES: u64 = 64 << 10;

/// This process's own handles, which CUDA does not let it open.
static EXPORTED: Mutex<Vec<IpcHandle>> = Mutex::new(Vec::new());

enum Origin {
    Created,
    Opened,
}

pub(super) struct Shared {
    context: &'static Context,
    address: Address,
    handle: IpcHandle,
    origin: Origin,
}

impl Shared {
    /// `pending` is what the event stands for so far.
    pub fn create(context: &'static Context, pending: Option<Arc<dyn backend::Event>>) -> Result<Arc<Self>> {
        crate::memory::needs(context.capabilities().features.ipc, "events shared between processes")?;
        let (memory, stream) = (context.driver().backend().memory(), Stream::private(context)?);
        let address = memory.allocate(Placement::Device(context.device_id()), BYTES)?;
        let mut shared = Self { context, address, handle: IpcHandle([0; 64]), origin: Origin::Created };
        // SAFETY: the allocation is new, and larger than the ring.
        unsafe {
            stream.write(address, &[0; 4 * (SLOTS as usize + 1)])?;
            shared.handle = memory.export(address, BYTES)?;
        }
        EXPORTED.lock().push(shared.handle);
        let shared = Arc::new(shared);
        pending.map_or(Ok(()), |point| stream.wait_for(point).and_then(|()| shared.signal(&stream)))?;
        Ok(shared)
    }

    pub fn open(context: &'static Context, handle: &IpcHandle) -> Result<Arc<Self>> {
        crate::memory::needs(context.capabilities().features.ipc, "events shared between processes")?;
        if EXPORTED.lock().contains(handle) {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "a process cannot open its own event"));
        }
        let memory = context.driver().backend().memory();
        let (address, bytes) = memory.import(context.device_id(), handle)?;
        if bytes != BYTES {
            // SAFETY: it was imported just now.
            unsafe { memory.close_import(address, bytes) };
        }
        require(bytes == BYTES, "the handle is not an event's")?;
        Ok(Arc::new(Self { context, address, handle: *handle, origin: Origin::Opened }))
    }

    pub fn handle(&self) -> IpcHandle {
        self.handle
    }

    fn word(&self, stream: &Stream, address: Address) -> Result<u32> {
        let mut bytes = [0; 4];
        // SAFETY: the word is in the ring.
        unsafe { stream.read(address, &mut bytes) }.map(|()| u32::from_ne_bytes(bytes))
    }

    fn slot(&self, record: u32) -> Address {
        self.address + 4 * u64::from(1 + record % SLOTS)
    }

    /// Gives `stream` a command on the ring, and keeps the ring until that has run.
    fn enqueue(self: &Arc<Self>, stream: &Stream, command: Command) -> Result {
        let kept = self.clone();
        // SAFETY: the host function that follows keeps the memory.
        unsafe { stream.enqueue(command) }.and_then(|()| stream.call(move || _ = &kept))
    }

    pub fn signal(self: &Arc<Self>, stream: &Stream) -> Result {
        let own = Stream::private(self.context)?;
        let record = self.word(&own, self.address)?.wrapping_add(1);
        // SAFETY: the count is the ring's first word.
        unsafe { own.write(self.address, &record.to_ne_bytes()) }?;
        self.enqueue(stream, Command::WriteValue { address: self.slot(record), value: Word::U32(record) })
    }

    /// A point of this process's that follows the latest record, unless that has finished.
    pub fn point(self: &Arc<Self>) -> Result<Option<Arc<dyn backend::Event>>> {
        let own = Stream::private(self.context)?;
        let record = self.word(&own, self.address)?;
        let address = self.slot(record);
        if self.word(&own, address)?.wrapping_sub(record).cast_signed() >= 0 {
            return Ok(None);
        }
        self.enqueue(&own, Command::WaitValue { address, value: Word::U32(record), comparison: Comparison::AtLeast })?;
        own.record(Timing::Untimed).map(Some)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let memory = self.context.driver().backend().memory();
        // SAFETY: every command on the ring keeps it alive, so none is left.
        unsafe {
            match self.origin {
                Origin::Opened => memory.close_import(self.address, BYTES),
                Origin::Created => {
                    EXPORTED.lock().retain(|handle| *handle != self.handle);
                    memory.free(Placement::Device(self.context.device_id()), self.address, BYTES);
                }
            }
        }
    }
}
