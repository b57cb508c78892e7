//! What a process has once: the back end, its devices and contexts, the address space and the sticky error.
//!
//! A driver is never dropped. Programs call it from their exit handlers and from threads that outlive `main`, so
//! there is no moment at which freeing it would be safe; in return, everything may refer to it as `&'static`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Backend, DeviceId};
use understudy_options::nvidia::Variables;
use understudy_sanitizer::Sanitizer;

use crate::capture::Captures;
use crate::context::{ApiVersion, ContextKind};
use crate::device::Slot;
use crate::graph::Conditions;
use crate::hooks::Hooks;
use crate::launch_counter::LaunchCounter;
use crate::memory::Memory;
use crate::{Context, Device, Error, Result, Stream, host_function};

/// What `cuDriverGetVersion` reports: the release whose headers made `cuda_types`.
pub const DRIVER_VERSION: i32 = CUDA_VERSION as i32;

pub struct Driver {
    backend: Arc<dyn Backend>,
    devices: Box<[Device]>,
    /// One for each device, active or not.
    primary_contexts: OnceLock<Box<[&'static Context]>>,
    pub(crate) active_contexts: Mutex<Vec<&'static Context>>,
    pub memory: Memory,
    pub variables: Variables,
    pub(crate) hooks: Hooks,
    pub(crate) captures: Captures,
    pub(crate) launch_counter: LaunchCounter,
    pub(crate) conditions: Conditions,
    /// On NVIDIA's driver a kernel's fault poisons every context of the process, for good.
    fault: OnceLock<Error>,
    last_id: AtomicU64,
}

impl Driver {
    /// `slot_of` says where each of the back end's devices sits.
    pub fn new(
        backend: Arc<dyn Backend>,
        slot_of: impl Fn(u32) -> Slot,
        launch_counter: LaunchCounter,
        variables: Variables,
        sanitizer: Option<&'static Sanitizer>,
    ) -> Result<&'static Self> {
        let count = backend.devices().len() as u32;
        if count == 0 {
            return Err(Error::new(CUDA_ERROR_NO_DEVICE, "the back end has no device"));
        }
        let hooks = Hooks::new(sanitizer);
        let driver: &'static Self = Box::leak(Box::new(Self {
            devices: (0..count).map(|index| Device::new(&*backend, DeviceId(index), slot_of(index))).collect(),
            memory: Memory::new(backend.clone(), hooks),
            backend,
            primary_contexts: OnceLock::new(),
            active_contexts: Mutex::default(),
            variables,
            hooks,
            captures: Captures::default(),
            launch_counter,
            conditions: Conditions::default(),
            fault: OnceLock::new(),
            last_id: AtomicU64::new(0),
        }));
        let new_primary =
            |device: &Device| Context::new_inactive(driver, device.id(), ContextKind::Primary, ApiVersion::V3020);
        let primary_contexts = driver.devices.iter().map(new_primary).collect::<Result<_>>()?;
        driver.primary_contexts.get_or_init(|| primary_contexts);
        hooks.install(|| driver.try_synchronize());
        Ok(driver)
    }

    #[inline]
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    #[inline]
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn device(&self, ordinal: CUdevice) -> Result<&Device> {
        Device::at_ordinal(&self.devices, ordinal)
    }

    /// A device's primary context, active or not.
    pub fn primary_context(&self, device: DeviceId) -> &'static Context {
        self.primary_contexts.get().expect("`new` has made them")[device.index()]
    }

    /// A copy of the list, so that the caller can wait without holding its lock.
    pub(crate) fn active_contexts(&self) -> Vec<&'static Context> {
        self.active_contexts.lock().clone()
    }

    /// Fails once a kernel has faulted, and inside a host function. Whatever may wait for a device checks this first.
    #[inline]
    pub fn check(&self) -> Result {
        self.check_caller()?;
        self.check_fault()
    }

    /// Fails inside a host function.
    #[inline]
    pub fn check_caller(&self) -> Result {
        if host_function::is_inside() {
            return Err(Error::new(CUDA_ERROR_NOT_PERMITTED, "a host function may not make this call"));
        }
        Ok(())
    }

    /// Fails with the sticky error, if there is one.
    #[inline]
    pub fn check_fault(&self) -> Result {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Like [`Driver::check_fault`], but also finds a fault that no wait has met yet.
    pub fn find_fault(&self) -> Result {
        for device in self.devices() {
            Stream::private(self.primary_context(device.id()))?.is_idle()?;
        }
        Ok(())
    }

    /// Makes an error sticky, unless another is already, and gives the one that is.
    pub(crate) fn poison(&self, error: Error) -> Error {
        self.fault.get_or_init(|| error.user_visible()).clone()
    }

    /// Converts the result of a queue or an event, and makes a fault in it sticky.
    #[inline]
    pub fn observe<T>(&self, result: backend::Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            backend::Error::Fault(_) => self.poison(error.into()),
            other => other.into(),
        })
    }

    /// If no work is pending, does all that a wait for every device would do, which is to flush kernels' `printf`.
    /// Gives false, having done nothing, if work is pending.
    #[inline]
    pub(crate) fn try_synchronize(&self) -> bool {
        if !self.backend.is_idle() {
            return false;
        }
        self.backend.flush_printf();
        true
    }

    /// Tries [`Driver::try_synchronize`] in place of a wait, and says whether that wait can now be left out. Under the
    /// sanitizer it never can, however early the work ended.
    #[inline]
    pub(crate) fn try_elide_wait(&self) -> bool {
        self.try_synchronize() && !self.hooks.is_checking()
    }

    /// Waits for all work of every context.
    pub fn synchronize(&self) -> Result {
        if self.try_elide_wait() {
            return Ok(());
        }
        self.active_contexts().into_iter().try_for_each(|context| context.drain())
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
