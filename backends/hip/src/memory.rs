//! Device, pinned, managed and registered memory, and sharing it between processes.
//!
//! Every way of giving memory back to HIP first waits for all the device's streams, and one of them may be waiting for the
//! caller. So while any stream is busy, frees are deferred.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use hip_runtime_sys::*;
use parking_lot::Mutex;
use understudy_backend::{Address, DeviceId, Error, IpcHandle, Memory, Placement, Result};

use crate::runtime::{Runtime, call, call_out, warn_on_error};

/// Coherent, so that a running kernel and the host see each other's stores.
const PINNED_FLAGS: u32 = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent;
/// What [`Memory::allocate`] promises. HIP promises only 256, though it gives whole pages.
const ALIGNMENT: u64 = 512;

pub struct HipMemory {
    runtime: &'static Runtime,
    /// How many streams have work that nobody has seen finish.
    busy_streams: AtomicUsize,
    /// Allocations that were passed to [`Memory::free`], and that HIP still has.
    deferred_frees: Mutex<Vec<(Placement, Address)>>,
    /// By their start on the host.
    registered: Mutex<BTreeMap<Address, RegisteredRange>>,
    /// HIP makes a new handle each time that it is asked, and the driver wants the same.
    exports: Mutex<BTreeMap<Address, IpcHandle>>,
}

struct RegisteredRange {
    bytes: u64,
    /// Where devices see its start.
    device_address: Address,
}

impl HipMemory {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self {
            runtime,
            busy_streams: AtomicUsize::new(0),
            deferred_frees: Mutex::default(),
            registered: Mutex::default(),
            exports: Mutex::default(),
        }
    }

    #[inline]
    pub fn stream_became_busy(&self) {
        self.busy_streams.fetch_add(1, Ordering::AcqRel);
    }

    #[inline]
    pub fn stream_became_idle(&self) {
        self.busy_streams.fetch_sub(1, Ordering::AcqRel);
    }

    #[inline]
    pub fn any_stream_is_busy(&self) -> bool {
        self.busy_streams.load(Ordering::Acquire) != 0
    }

    /// Gives whether there were any.
    fn do_deferred_frees(&self) -> bool {
        let deferred = std::mem::take(&mut *self.deferred_frees.lock());
        for &(placement, address) in &deferred {
            // SAFETY: only `free` adds to the list, and each entry is taken from it once.
            unsafe { self.free_in_hip(placement, address) };
        }
        !deferred.is_empty()
    }

    /// # Safety
    /// The arguments are those of one live allocation, which nothing uses any more.
    unsafe fn free_in_hip(&self, placement: Placement, address: Address) {
        // SAFETY: each is the counterpart of the function that `allocate_in_hip` uses for that placement.
        warn_on_error(unsafe {
            match placement {
                Placement::Pinned => call!(self.runtime, hipHostFree(address)),
                _ => call!(self.runtime, hipFree(address)),
            }
        });
    }

    fn allocate_in_hip(&self, placement: Placement, bytes: u64) -> Result<Address> {
        let runtime = self.runtime;
        let size = bytes as usize;
        // SAFETY: each writes one pointer.
        unsafe {
            match placement {
                Placement::Device(device) | Placement::DriverData(device) => {
                    runtime.select(device).and_then(|()| call_out!(runtime, hipMalloc(size)))
                }
                Placement::Pinned => call_out!(runtime, hipHostMalloc(size, PINNED_FLAGS)),
                Placement::Managed => call_out!(runtime, hipMallocManaged(size, hipMemAttachGlobal)),
                Placement::Low(_) | Placement::LowPinned => Err(Error::Unsupported("memory with 32-bit addresses")),
            }
        }
    }
}

impl Memory for HipMemory {
    fn allocate(&self, placement: Placement, bytes: u64) -> Result<Address> {
        if !self.any_stream_is_busy() {
            self.do_deferred_frees();
        }
        let address = match self.allocate_in_hip(placement, bytes) {
            Err(Error::OutOfMemory) if self.do_deferred_frees() => self.allocate_in_hip(placement, bytes)?,
            result => result?,
        };
        if !address.is_multiple_of(ALIGNMENT) {
            // SAFETY: it was allocated just now, and nothing else knows of it.
            unsafe { self.free(placement, address, bytes) };
            return Err(Error::System(format!("HIP gave memory that is not aligned to {ALIGNMENT} bytes")));
        }
        Ok(address)
    }

    unsafe fn free(&self, placement: Placement, address: Address, _bytes: u64) {
        self.exports.lock().remove(&address);
        if self.any_stream_is_busy() {
            self.deferred_frees.lock().push((placement, address));
            return;
        }
        self.do_deferred_frees();
        // SAFETY: `Memory::free` requires a live allocation that no unfinished command uses.
        unsafe { self.free_in_hip(placement, address) };
    }

    fn register_host(&self, address: Address, bytes: u64) -> Result<bool> {
        let runtime = self.runtime;
        let flags = hipHostRegisterPortable | hipHostRegisterMapped;
        // SAFETY: HIP has the operating system pin the range, which fails if it is not mapped.
        let code = unsafe { (runtime.hip.hipHostRegister)(address, bytes as usize, flags) };
        if code == hipErrorInvalidValue {
            return Ok(false);
        }
        runtime.check("hipHostRegister", code)?;
        // SAFETY: it looks the address up, and writes one pointer.
        let device_address = unsafe { call_out!(runtime, hipHostGetDevicePointer(address, 0)) }
            .inspect_err(|_| self.unregister_host(address, bytes))?;
        self.registered.lock().insert(address, RegisteredRange { bytes, device_address });
        Ok(true)
    }

    fn unregister_host(&self, address: Address, _bytes: u64) {
        self.registered.lock().remove(&address);
        // SAFETY: it looks the address up, and does not follow it.
        warn_on_error(unsafe { call!(self.runtime, hipHostUnregister(address)) });
    }

    fn device_address(&self, address: Address) -> Address {
        match self.registered.lock().range(..=address).next_back() {
            Some((start, range)) if address - start < range.bytes => range.device_address + (address - start),
            _ => address,
        }
    }

    unsafe fn export(&self, address: Address, _bytes: u64) -> Result<IpcHandle> {
        let mut exports = self.exports.lock();
        if let Some(&handle) = exports.get(&address) {
            return Ok(handle);
        }
        // SAFETY: `Memory::export` requires a live allocation, and the call writes one handle.
        let handle = IpcHandle(unsafe { call_out!(self.runtime, hipIpcGetMemHandle(address)) }?.reserved);
        exports.insert(address, handle);
        Ok(handle)
    }

    fn import(&self, device: DeviceId, handle: &IpcHandle) -> Result<(Address, u64)> {
        let runtime = self.runtime;
        runtime.select(device)?;
        let handle = hipIpcMemHandle_t { reserved: handle.0 };
        // SAFETY: HIP checks the handle, and writes one pointer.
        let address = unsafe { call_out!(runtime, hipIpcOpenMemHandle(handle, hipIpcMemLazyEnablePeerAccess)) }
            .map_err(|error| Error::BadSharedHandle(error.to_string()))?;
        let mut bytes = 0;
        // SAFETY: it looks the address up, and writes one pointer and one size.
        let start = unsafe { call_out!(runtime, hipMemGetAddressRange(&mut bytes, address)) }?;
        Ok((address, start + bytes as u64 - address))
    }

    unsafe fn close_import(&self, address: Address, _bytes: u64) {
        // SAFETY: `Memory::close_import` requires an open import that no unfinished command uses.
        warn_on_error(unsafe { call!(self.runtime, hipIpcCloseMemHandle(address)) });
    }
}
