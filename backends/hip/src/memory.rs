//! Device, pinned, managed and registered memory, and sharing it between processes.
//!
//! Every way of giving memory back to HIP first waits for all the device's streams, and one of them may be waiting for the
//! caller. So while any has work, what is freed is put aside.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use hip_runtime_sys::*;
use parking_lot::Mutex;
use understudy_backend::{Address, DeviceId, Error, IpcHandle, Memory, Placement, Result};
use understudy_options::message::say_once;

use crate::runtime::{Runtime, ask, call};

/// Coherent, so that a running kernel and the host see each other's stores.
const PINNED: u32 = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent;
/// HIP promises 256, though it gives whole pages.
const ALIGNMENT: u64 = 512;

pub struct HipMemory {
    runtime: &'static Runtime,
    /// How many streams have work that nobody has seen finish.
    pub busy_streams: AtomicUsize,
    unfreed: Mutex<Vec<(Placement, Address)>>,
    /// The size of each registered range and where devices see it, by its start.
    registered: Mutex<BTreeMap<Address, (u64, Address)>>,
    /// HIP makes a new handle each time that it is asked.
    exports: Mutex<BTreeMap<Address, IpcHandle>>,
}

/// For what cannot fail in CUDA, and leaves nothing worse than a leak.
pub fn report(outcome: Result<()>) {
    outcome.err().into_iter().for_each(say_once);
}

impl HipMemory {
    pub fn new(runtime: &'static Runtime) -> Self {
        let (busy_streams, unfreed, registered, exports) = Default::default();
        Self { runtime, busy_streams, unfreed, registered, exports }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy_streams.load(Ordering::Acquire) != 0
    }

    /// Frees what was put aside, and says whether there was anything.
    fn catch_up(&self) -> bool {
        let unfreed = std::mem::take(&mut *self.unfreed.lock());
        unfreed.iter().for_each(|&(placement, address)| self.free_now(placement, address));
        !unfreed.is_empty()
    }

    fn free_now(&self, placement: Placement, address: Address) {
        // SAFETY: it comes from `free`, whose caller has finished with it.
        report(unsafe {
            match placement {
                Placement::Pinned => call!(self.runtime, hipHostFree(address)),
                _ => call!(self.runtime, hipFree(address)),
            }
        });
    }

    fn ask_hip(&self, placement: Placement, bytes: u64) -> Result<Address> {
        let (runtime, size) = (self.runtime, bytes as usize);
        // SAFETY: each writes one pointer.
        unsafe {
            match placement {
                Placement::Device(device) => runtime.select(device).and_then(|()| ask!(runtime, hipMalloc(size))),
                Placement::Pinned => ask!(runtime, hipHostMalloc(size, PINNED)),
                Placement::Managed => ask!(runtime, hipMallocManaged(size, hipMemAttachGlobal)),
                Placement::Low(_) | Placement::LowPinned => Err(Error::Unsupported("memory with 32-bit addresses")),
            }
        }
    }
}

impl Memory for HipMemory {
    fn allocate(&self, placement: Placement, bytes: u64) -> Result<Address> {
        if !self.is_busy() {
            self.catch_up();
        }
        let address = match self.ask_hip(placement, bytes) {
            Err(Error::OutOfMemory) if self.catch_up() => self.ask_hip(placement, bytes),
            outcome => outcome,
        }?;
        if !address.is_multiple_of(ALIGNMENT) {
            // SAFETY: it was allocated just now.
            unsafe { self.free(placement, address, bytes) };
            return Err(Error::System(format!("HIP gave memory that is not aligned to {ALIGNMENT} bytes")));
        }
        Ok(address)
    }

    unsafe fn free(&self, placement: Placement, address: Address, _: u64) {
        self.exports.lock().remove(&address);
        if self.is_busy() {
            return self.unfreed.lock().push((placement, address));
        }
        self.catch_up();
        self.free_now(placement, address);
    }

    fn register_host(&self, address: Address, bytes: u64) -> Result<bool> {
        let flags = hipHostRegisterPortable | hipHostRegisterMapped;
        // SAFETY: HIP has the kernel pin the range, which fails if it is not mapped. The second call writes one pointer.
        let on_device = unsafe {
            let code = (self.runtime.hip.hipHostRegister)(address, bytes as usize, flags);
            if code == hipErrorInvalidValue {
                return Ok(false);
            }
            self.runtime.check("hipHostRegister", code)?;
            ask!(self.runtime, hipHostGetDevicePointer(address, 0))
                .inspect_err(|_| self.unregister_host(address, bytes))
        }?;
        self.registered.lock().insert(address, (bytes, on_device));
        Ok(true)
    }

    fn unregister_host(&self, address: Address, _: u64) {
        self.registered.lock().remove(&address);
        // SAFETY: it looks the address up, and does not follow it.
        report(unsafe { call!(self.runtime, hipHostUnregister(address)) });
    }

    fn device_address(&self, address: Address) -> Address {
        match self.registered.lock().range(..=address).next_back() {
            Some((start, &(bytes, on_device))) if address - start < bytes => on_device + (address - start),
            _ => address,
        }
    }

    unsafe fn export(&self, address: Address, _: u64) -> Result<IpcHandle> {
        let mut exports = self.exports.lock();
        if let Some(&handle) = exports.get(&address) {
            return Ok(handle);
        }
        // SAFETY: the caller's promise, and it writes one handle.
        let handle = unsafe { ask!(self.runtime, hipIpcGetMemHandle(address)) }?;
        Ok(*exports.entry(address).or_insert(IpcHandle(handle.reserved)))
    }

    fn import(&self, device: DeviceId, handle: &IpcHandle) -> Result<(Address, u64)> {
        let (runtime, handle, mut bytes) = (self.runtime, hipIpcMemHandle_t { reserved: handle.0 }, 0);
        runtime.select(device)?;
        // SAFETY: HIP checks the handle, and each call writes only its results.
        unsafe {
            let opened = ask!(runtime, hipIpcOpenMemHandle(handle, hipIpcMemLazyEnablePeerAccess));
            let address = opened.map_err(|error| Error::BadSharedHandle(error.to_string()))?;
            let start = ask!(runtime, hipMemGetAddressRange(&mut bytes, address))?;
            Ok((address, start + bytes as u64 - address))
        }
    }

    unsafe fn close_import(&self, address: Address, _: u64) {
        // SAFETY: the caller's promise.
        report(unsafe { call!(self.runtime, hipIpcCloseMemHandle(address)) });
    }
}
