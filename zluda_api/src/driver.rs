//! What a process has once: the back end, its devices, the address space and the sticky error.
//!
//! A driver is never dropped. Programs call it from their exit handlers and from threads that outlive `main`, so
//! there is no moment at which freeing it would be safe; in return, everything may refer to it as `&'static`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use understudy_backend::{self as backend, Backend, DeviceId};
use understudy_options::nvidia::Variables;
use understudy_sanitizer::Sanitizer;

use crate::device::Slot;
use crate::graph::{Captures, Conditions};
use crate::memory::Memory;
use crate::tally::Tally;
use crate::texture::ImageObjects;
use crate::{Device, Error, Result, Stream, check, context};

/// What `cuDriverGetVersion` reports: the release whose headers made `cuda_types`.
pub const DRIVER_VERSION: i32 = CUDA_VERSION as i32;

pub struct Driver {
    backend: Arc<dyn Backend>,
    devices: OnceLock<Box<[Device]>>,
    pub memory: Memory,
    pub captures: Captures,
    pub tally: Tally,
    pub variables: Variables,
    pub(crate) conditions: Conditions,
    pub(crate) image_objects: ImageObjects,
    /// On NVIDIA's driver a kernel's fault poisons every context of the process, for good.
    fault: OnceLock<Error>,
    last_id: AtomicU64,
}

impl Driver {
    /// `slot_of` says where each of the back end's devices sits.
    pub fn new(
        backend: Arc<dyn Backend>,
        slot_of: impl Fn(u32) -> Slot,
        tally: Tally,
        variables: Variables,
        sanitizer: Option<&'static Sanitizer>,
    ) -> Result<&'static Self> {
        let count = backend.devices().len() as u32;
        if count == 0 {
            return Err(Error::new(CUDA_ERROR_NO_DEVICE, "the back end has no device"));
        }
        let driver: &'static Self = Box::leak(Box::new(Self {
            memory: Memory::new(backend.clone()),
            backend,
            devices: OnceLock::new(),
            captures: Captures::default(),
            tally,
            variables,
            conditions: Conditions::default(),
            image_objects: ImageObjects::default(),
            fault: OnceLock::new(),
            last_id: AtomicU64::new(0),
        }));
        let devices =
            (0..count).map(|index| Device::new(driver, DeviceId(index), slot_of(index))).collect::<Result<_>>()?;
        driver.devices.get_or_init(|| devices);
        if let Some(sanitizer) = sanitizer {
            sanitizer.finish_at_exit(|| driver.try_synchronize());
        }
        Ok(driver)
    }

    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn devices(&self) -> &[Device] {
        self.devices.get().map_or(&[], |devices| devices)
    }

    pub fn device(&self, ordinal: CUdevice) -> Result<&Device> {
        let device = usize::try_from(ordinal).ok().and_then(|index| self.devices().get(index));
        device.ok_or_else(|| Error::new(CUDA_ERROR_INVALID_DEVICE, format!("there is no device {ordinal}")))
    }

    /// Fails once a kernel has faulted, and inside a host function. Whatever may wait for a device checks this first.
    #[inline]
    pub fn check(&self) -> Result {
        self.check_caller().and_then(|()| self.check_fault())
    }

    #[inline]
    pub fn check_caller(&self) -> Result {
        let reason = "a host function may not make this call";
        if context::in_host_function() { Err(Error::new(CUDA_ERROR_NOT_PERMITTED, reason)) } else { Ok(()) }
    }

    #[inline]
    pub fn check_fault(&self) -> Result {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Like [`Driver::check_fault`], but also finds a fault that no wait has met yet.
    pub fn find_fault(&self) -> Result {
        self.devices().iter().try_for_each(|device| Stream::private(device.primary.context())?.is_idle().map(drop))
    }

    /// Makes an error sticky that no call is there to return. The first such error stays.
    pub(crate) fn poison(&self, error: Error) -> Error {
        self.fault.get_or_init(|| error.loud()).clone()
    }

    /// Converts the result of a queue or an event, and makes a fault in it sticky.
    #[inline]
    pub fn observe<T>(&self, result: backend::Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            backend::Error::Fault(_) => self.poison(error.into()),
            other => other.into(),
        })
    }

    /// Whether waits can be skipped, since no work is pending. Checks must see each one, however early the work ended.
    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.try_synchronize() && check::checking().is_none()
    }

    /// Does all that a wait for every device would do, if no work is pending. Says whether none was.
    #[inline]
    pub(crate) fn try_synchronize(&self) -> bool {
        let is_idle = self.backend.is_idle();
        if is_idle {
            self.backend.flush_printf();
        }
        is_idle
    }

    /// Waits for all work of every context.
    pub fn synchronize(&self) -> Result {
        if self.is_settled() {
            return Ok(());
        }
        self.devices().iter().flat_map(Device::contexts).try_for_each(|context| context.drain())
    }

    /// Refuses a call that a graph could not replay, such as an allocation, while a capture forbids such calls.
    #[inline]
    pub fn forbid_during_capture(&self) -> Result {
        self.captures.forbid_unsafe_call()
    }

    /// A number that is never zero and is never given twice.
    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}
