//! Device queries and peer access.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::device::limits;
use zluda_api::handle::{HandleKind, HandleTable};
use zluda_api::{Context, Device, Error, Result, require};

use crate::ApiCall;
use crate::from_cuda::{slice, write_array, write_text};

/// Writes a name to a buffer whose length C gives as an `int`.
///
/// # Safety
/// `buffer` is null or has `capacity` bytes.
unsafe fn write_name(buffer: *mut c_char, capacity: i32, name: &str) -> Result {
    require(!buffer.is_null() && capacity > 0, "there is no room for the name")?;
    // SAFETY: the buffer is not null, so it has `capacity` bytes.
    unsafe { write_text(buffer, capacity as usize, name) }.map(drop)
}

/// Answers that no atomic operation is native over a link, as the matching attributes say.
///
/// # Safety
/// Each array is null or has `count` elements.
unsafe fn no_native_atomics(capabilities: *mut u32, operations: *const CUatomicOperation, count: u32) -> Result {
    // SAFETY: each array is null, which is refused, or has `count` elements.
    unsafe {
        let operations = slice(operations, count as usize)?;
        require(count > 0 && operations.iter().all(|op| op.0 < CU_ATOMIC_OPERATION_MAX.0), "unknown atomic operation")?;
        write_array(capabilities, &vec![0; operations.len()])
    }
}

fn check_distinct(from: &Device, to: &Device) -> Result {
    if from.id() == to.id() {
        Err(Error::new(CUDA_ERROR_INVALID_DEVICE, "a device is not its own peer"))
    } else {
        Ok(())
    }
}

fn peer_context(handle: CUcontext) -> Result<&'static Context> {
    Context::find(handle).map_err(|error| error.with_code(CUDA_ERROR_INVALID_CONTEXT))?.active()
}

#[derive(Clone, Copy)]
struct Notification {
    handle: usize,
    device: CUdevice,
}

/// The registered notifications. None is ever sent: the only kind says that the memory budget has been
/// exceeded, and ours is a hard one.
static NOTIFICATIONS: HandleTable<Notification> = HandleTable::new(HandleKind::Notification as u8);

impl ApiCall {
    pub fn cuDeviceRegisterAsyncNotification(
        self,
        device: &'static Device,
        callback: CUasyncCallback,
        _: *mut c_void,
        handle: Out<CUasyncCallbackHandle>,
    ) -> Result {
        require(callback.is_some(), "the callback is null")?;
        let registered = NOTIFICATIONS.register::<Error>(|handle| Notification { handle, device: device.ordinal() })?;
        handle.put(registered.handle.into())
    }

    pub fn cuDeviceUnregisterAsyncNotification(self, device: &'static Device, handle: CUasyncCallbackHandle) -> Result {
        let is_known = NOTIFICATIONS.get(handle.0).is_some_and(|found| found.device == device.ordinal());
        require(is_known && NOTIFICATIONS.remove(handle.0).is_some(), "the device has no such notification")
    }

    /// No device is part of a fabric.
    pub fn cuDeviceGetCliqueCount(self, count: Out<usize>, _: &'static Device) -> Result {
        count.put(0)
    }

    pub fn cuDeviceGetCliqueInfo(self, _: *mut CUcliqueInfo, count: Out<usize>, device: &'static Device) -> Result {
        self.cuDeviceGetCliqueCount(count, device)
    }

    pub fn cuDeviceGetCount(self, count: Out<i32>) -> Result {
        count.put(self.driver()?.devices().len() as i32)
    }

    pub fn cuDeviceGet(self, out: Out<CUdevice>, device: &'static Device) -> Result {
        out.put(device.ordinal())
    }

    pub unsafe fn cuDeviceGetName(self, buffer: *mut c_char, capacity: i32, device: &'static Device) -> Result {
        // SAFETY: the program gives a buffer of `capacity` bytes.
        unsafe { write_name(buffer, capacity, &device.capabilities().name) }
    }

    pub fn cuDeviceGetUuid_v2(self, uuid: Out<CUuuid>, device: &'static Device) -> Result {
        uuid.put(CUuuid { bytes: device.uuid().map(|byte| byte as c_char) })
    }

    /// NVIDIA's runtime for Windows cannot start without this. No adapter of the system's has the identifier zero, so
    /// Direct3D and Vulkan find no device to match.
    #[cfg(windows)]
    pub unsafe fn cuDeviceGetLuid(self, luid: *mut c_char, nodes: Out<u32>, _: &'static Device) -> Result {
        // SAFETY: the program passes room for an identifier.
        let luid = unsafe { Out::new(luid.cast::<[c_char; 8]>()) };
        understudy_ffi::write_required::<_, Error>(&luid, [0; 8])?;
        nodes.put(0)
    }

    pub fn cuDeviceTotalMem_v2(self, bytes: Out<usize>, device: &'static Device) -> Result {
        bytes.put(device.capabilities().memory_bytes as usize)
    }

    pub fn cuDeviceGetAttribute(
        self,
        value: Out<i32>,
        attribute: CUdevice_attribute,
        device: &'static Device,
    ) -> Result {
        value.put(device.attribute(attribute)?)
    }

    pub fn cuDeviceComputeCapability(self, major: Out<i32>, minor: Out<i32>, device: &'static Device) -> Result {
        let capability = device.capabilities().compute_capability;
        major.write(capability.major as i32);
        minor.put(capability.minor as i32)
    }

    pub fn cuDeviceGetProperties(self, properties: Out<CUdevprop>, device: &'static Device) -> Result {
        properties.put(CUdevprop {
            maxThreadsPerBlock: limits::THREADS_PER_BLOCK as i32,
            maxThreadsDim: limits::BLOCK.map(u32::cast_signed),
            maxGridSize: limits::GRID.map(u32::cast_signed),
            sharedMemPerBlock: limits::SHARED_BYTES as i32,
            totalConstantMemory: limits::CONSTANT_BYTES as i32,
            SIMDWidth: limits::WARP as i32,
            memPitch: device.attribute(CU_DEVICE_ATTRIBUTE_MAX_PITCH)?,
            regsPerBlock: limits::REGISTERS as i32,
            clockRate: device.attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            textureAlign: device.attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?,
        })
    }

    pub unsafe fn cuDeviceGetPCIBusId(self, buffer: *mut c_char, capacity: i32, device: &'static Device) -> Result {
        let id = device.pci_address().to_string();
        // SAFETY: the program gives a buffer of `capacity` bytes.
        unsafe { write_name(buffer, capacity, &id) }?;
        require(id.len() < capacity as usize, "the bus id was cut short")
    }

    pub fn cuDeviceGetByPCIBusId(self, device: Out<CUdevice>, id: &CStr) -> Result {
        device.put(Device::at_pci_address(self.driver()?.devices(), &id.to_string_lossy())?.ordinal())
    }

    pub fn cuDeviceGetExecAffinitySupport(
        self,
        supported: Out<i32>,
        kind: CUexecAffinityType,
        _: &'static Device,
    ) -> Result {
        require(kind == CU_EXEC_AFFINITY_TYPE_SM_COUNT, "unknown kind of affinity")?;
        supported.put(0)
    }

    pub unsafe fn cuDeviceGetHostAtomicCapabilities(
        self,
        capabilities: *mut u32,
        operations: *const CUatomicOperation,
        count: u32,
        _: &'static Device,
    ) -> Result {
        // SAFETY: the program gives two arrays of `count` elements.
        unsafe { no_native_atomics(capabilities, operations, count) }
    }

    pub unsafe fn cuDeviceGetP2PAtomicCapabilities(
        self,
        capabilities: *mut u32,
        operations: *const CUatomicOperation,
        count: u32,
        from: &'static Device,
        to: &'static Device,
    ) -> Result {
        check_distinct(from, to)?;
        // SAFETY: the program gives two arrays of `count` elements.
        unsafe { no_native_atomics(capabilities, operations, count) }
    }

    pub fn cuDeviceCanAccessPeer(self, can: Out<i32>, device: &'static Device, peer: &'static Device) -> Result {
        can.put(device.can_access(peer).into())
    }

    pub fn cuDeviceGetP2PAttribute(
        self,
        value: Out<i32>,
        attribute: CUdevice_P2PAttribute,
        from: &'static Device,
        to: &'static Device,
    ) -> Result {
        check_distinct(from, to)?;
        require(attribute.name().is_some(), "unknown peer attribute")?;
        let access = [CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED, CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED];
        value.put((access.contains(&attribute) && from.can_access(to)).into())
    }

    pub fn cuCtxEnablePeerAccess(self, peer: CUcontext, flags: u32) -> Result {
        require(flags == 0, "peer access takes no flags")?;
        self.context()?.enable_peer_access(peer_context(peer)?)
    }

    pub fn cuCtxDisablePeerAccess(self, peer: CUcontext) -> Result {
        self.context()?.disable_peer_access(peer_context(peer)?)
    }
}
