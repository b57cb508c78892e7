//! An event's state in device memory that processes share.
//!
//! The first word counts records. Record `n` stores `n` in a slot of a ring when its stream gets there, and a wait is a
//! wait for that slot. With a single slot, a late record in a slow stream could hide a newer one that had finished.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Address, Command, Comparison, IpcHandle, Placement, Timing, Word};

use crate::error::require_feature;
use crate::{Context, Error, Result, Stream};

const SLOTS: u32 = 255;
/// Large enough to have its pages to itself, since sharing may move them.
const BYTES: u64 = 64 << 10;

/// This process's own handles, which CUDA does not let it open.
static EXPORTED: Mutex<Vec<IpcHandle>> = Mutex::new(Vec::new());

enum RingOrigin {
    Created,
    Opened,
}

pub(super) struct IpcRing {
    context: &'static Context,
    address: Address,
    handle: IpcHandle,
    origin: RingOrigin,
}

impl IpcRing {
    /// `pending` is what the event stands for so far.
    pub fn create(context: &'static Context, pending: Option<Arc<dyn backend::Event>>) -> Result<Arc<Self>> {
        require_feature(context.capabilities().features.ipc, "events shared between processes")?;
        let memory = context.driver().backend().memory();
        let stream = Stream::private(context)?;
        let address = memory.allocate(Placement::Device(context.device_id()), BYTES)?;
        let mut shared = Self { context, address, handle: IpcHandle([0; 64]), origin: RingOrigin::Created };
        // SAFETY: the allocation is new, and larger than the ring.
        unsafe {
            stream.write(address, &[0; 4 * (SLOTS as usize + 1)])?;
            shared.handle = memory.export(address, BYTES)?;
        }
        EXPORTED.lock().push(shared.handle);
        let shared = Arc::new(shared);
        if let Some(point) = pending {
            stream.wait_for(point)?;
            shared.signal(&stream)?;
        }
        Ok(shared)
    }

    pub fn open(context: &'static Context, handle: &IpcHandle) -> Result<Arc<Self>> {
        require_feature(context.capabilities().features.ipc, "events shared between processes")?;
        if EXPORTED.lock().contains(handle) {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "a process cannot open its own event"));
        }
        let memory = context.driver().backend().memory();
        let (address, bytes) = memory.import(context.device_id(), handle)?;
        if bytes != BYTES {
            // SAFETY: it was imported just now, so no work uses it.
            unsafe { memory.close_import(address, bytes) };
            return Err(Error::invalid_value("the handle is not an event's"));
        }
        Ok(Arc::new(Self { context, address, handle: *handle, origin: RingOrigin::Opened }))
    }

    pub fn handle(&self) -> IpcHandle {
        self.handle
    }

    fn record_count(&self, stream: &Stream) -> Result<u32> {
        // SAFETY: the count is the first word of the ring's memory, which lives as long as `self`.
        unsafe { stream.read_u32(self.address) }
    }

    fn slot(&self, record: u32) -> Address {
        self.address + 4 * u64::from(1 + record % SLOTS)
    }

    /// Counts a new record, which completes when `stream` gets here.
    pub fn signal(self: &Arc<Self>, stream: &Stream) -> Result {
        let own = Stream::private(self.context)?;
        let record = self.record_count(&own)?.wrapping_add(1);
        // SAFETY: the count is the ring's first word.
        unsafe { own.write(self.address, &record.to_ne_bytes()) }?;
        // SAFETY: the slot is in the ring, which the stream keeps alive until the command has run.
        unsafe { stream.enqueue(Command::WriteValue { address: self.slot(record), value: Word::U32(record) }) }?;
        stream.keep_alive(self.clone())
    }

    /// A point of this process's that follows the latest record, unless that has finished.
    pub fn point(self: &Arc<Self>) -> Result<Option<Arc<dyn backend::Event>>> {
        let own = Stream::private(self.context)?;
        let record = self.record_count(&own)?;
        let address = self.slot(record);
        // SAFETY: the slot is in the ring.
        let finished = unsafe { own.read_u32(address) }?;
        if finished.wrapping_sub(record).cast_signed() >= 0 {
            return Ok(None);
        }
        let wait = Command::WaitValue { address, value: Word::U32(record), comparison: Comparison::AtLeast };
        // SAFETY: the slot is in the ring, which the stream keeps alive until the command has run.
        unsafe { own.enqueue(wait) }?;
        own.keep_alive(self.clone())?;
        own.record(Timing::Untimed).map(Some)
    }
}

impl Drop for IpcRing {
    fn drop(&mut self) {
        let memory = self.context.driver().backend().memory();
        // SAFETY: every command on the ring keeps it alive, so none is left.
        unsafe {
            match self.origin {
                RingOrigin::Opened => memory.close_import(self.address, BYTES),
                RingOrigin::Created => {
                    EXPORTED.lock().retain(|handle| *handle != self.handle);
                    memory.free(Placement::Device(self.context.device_id()), self.address, BYTES);
                }
            }
        }
    }
}
