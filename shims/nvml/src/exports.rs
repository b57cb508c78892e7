//! The functions of NVML that have an answer for our devices. Their contract is that of NVML's header.

use std::ffi::c_char;

use zluda_api::DRIVER_VERSION;
use zluda_api::device::PciAddress;

use crate::call::{self, Code, Error, Handle, Out, Result, Text, devices};
use crate::usage::used_bytes;
use crate::{DRIVER_RELEASE, Device};

/// Exports one body under each of its names.
macro_rules! exports {
    ($($(#[doc = $doc:literal])* fn [$($name:ident)|+] $parameters:tt $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> Code {
            call::guard(|| $body)
        }
    )+)*};
}

const COMPUTE_MODE_DEFAULT: u32 = 0;
const BRAND_UNKNOWN: u32 = 0;
const DISABLED: u32 = 0;
const NO_INSTANCE: u32 = u32::MAX;

/// `nvmlMemory_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

impl Memory {
    fn of(device: &Device) -> Self {
        let used = used_bytes(device).unwrap_or(0).min(device.memory_bytes);
        Self { total: device.memory_bytes, free: device.memory_bytes - used, used }
    }
}

/// `nvmlMemory_v2_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct DetailedMemory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// The part of `nvmlPciInfo_t` that its first two forms have.
#[derive(Clone, Copy)]
#[repr(C)]
struct ShortPci {
    bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    /// Of the device and its subsystem. Ours have none.
    ids: [u32; 2],
}

impl ShortPci {
    fn of(device: &Device) -> Self {
        let address @ PciAddress { domain, bus, device } = device.slot.pci_address();
        Self { bus_id: padded(&address.to_string()), domain, bus, device, ids: [0; 2] }
    }
}

/// `nvmlPciInfo_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Pci(ShortPci, [u8; 32]);

/// `nvmlProcessInfo_v1_t`, and with two instance numbers for `Tail`, `nvmlProcessInfo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Process<Tail> {
    id: u32,
    used: u64,
    tail: Tail,
}

fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
}

fn find(is_wanted: impl Fn(&Device) -> bool, handle: Out<Handle>) -> Result {
    handle.put(Handle::of(devices()?.iter().find(|device| is_wanted(device)).ok_or(Error::NotFound)?))
}

/// Lists the one process that can be using `device`: the caller.
///
/// # Safety
/// `count` must hold the length of `list`.
unsafe fn list_processes<T: Copy>(device: Handle, count: Out<u32>, list: Out<Process<T>>, tail: T) -> Result {
    let used = used_bytes(device.device()?);
    // SAFETY: this function's own contract.
    let room = unsafe { count.get() }?;
    count.put(used.is_some().into())?;
    match used {
        None => Ok(()),
        Some(_) if room == 0 => Err(Error::InsufficientSize),
        Some(used) => list.put(Process { id: std::process::id(), used, tail }),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: Code) -> *const c_char {
    call::describe(code).as_ptr()
}

exports! {
    fn [nvmlInit | nvmlInit_v2]() {
        call::initialise()
    }

    /// The flags are about cards that are missing or broken.
    fn [nvmlInitWithFlags](_flags: u32) {
        call::initialise()
    }

    fn [nvmlShutdown]() {
        call::shut_down()
    }

    fn [nvmlSystemGetDriverVersion](text: Out<c_char>, room: u32) {
        devices()?;
        // SAFETY: `room` is the buffer's length.
        unsafe { text.put_text(DRIVER_RELEASE, room) }
    }

    fn [nvmlSystemGetNVMLVersion](text: Out<c_char>, room: u32) {
        // SAFETY: `room` is the buffer's length.
        unsafe { text.put_text(&format!("{}.{DRIVER_RELEASE}", DRIVER_VERSION / 1000), room) }
    }

    fn [nvmlSystemGetCudaDriverVersion | nvmlSystemGetCudaDriverVersion_v2](version: Out<i32>) {
        devices().and_then(|_| version.put(DRIVER_VERSION))
    }

    fn [nvmlUnitGetCount | nvmlGetExcludedDeviceCount | nvmlGetBlacklistDeviceCount](count: Out<u32>) {
        devices().and_then(|_| count.put(0))
    }

    fn [nvmlDeviceGetCount | nvmlDeviceGetCount_v2](count: Out<u32>) {
        count.put(devices()?.len() as u32)
    }

    fn [nvmlDeviceGetHandleByIndex | nvmlDeviceGetHandleByIndex_v2](index: u32, handle: Out<Handle>) {
        handle.put(Handle::of(devices()?.get(index as usize).ok_or(Error::InvalidArgument)?))
    }

    fn [nvmlDeviceGetHandleByUUID](uuid: Text, handle: Out<Handle>) {
        let uuid = devices().and(uuid.read())?;
        find(|device| device.has_uuid(uuid), handle)
    }

    fn [nvmlDeviceGetHandleByPciBusId | nvmlDeviceGetHandleByPciBusId_v2](id: Text, handle: Out<Handle>) {
        let id = devices().and(id.read())?;
        PciAddress::parse(id).ok_or(Error::InvalidArgument)?;
        find(|device| device.has_bus_id(id), handle)
    }

    fn [nvmlDeviceGetIndex](device: Handle, index: Out<u32>) {
        index.put(device.device()?.slot.0)
    }

    fn [nvmlDeviceGetName](device: Handle, text: Out<c_char>, room: u32) {
        // SAFETY: `room` is the buffer's length.
        unsafe { text.put_text(&device.device()?.name, room) }
    }

    fn [nvmlDeviceGetUUID](device: Handle, text: Out<c_char>, room: u32) {
        // SAFETY: `room` is the buffer's length.
        unsafe { text.put_text(&device.device()?.slot.uuid_text(), room) }
    }

    fn [nvmlDeviceGetPciInfo | nvmlDeviceGetPciInfo_v2](device: Handle, pci: Out<ShortPci>) {
        pci.put(ShortPci::of(device.device()?))
    }

    fn [nvmlDeviceGetPciInfo_v3](device: Handle, pci: Out<Pci>) {
        let device = device.device()?;
        pci.put(Pci(ShortPci::of(device), padded(&device.bus_id())))
    }

    fn [nvmlDeviceGetCudaComputeCapability](device: Handle, major: Out<u32>, minor: Out<u32>) {
        let capability = device.device()?.compute_capability;
        major.put(capability.major).and(minor.put(capability.minor))
    }

    fn [nvmlDeviceGetArchitecture](device: Handle, architecture: Out<u32>) {
        architecture.put(device.device()?.architecture() as u32)
    }

    fn [nvmlDeviceGetBrand](device: Handle, brand: Out<u32>) {
        device.device().and_then(|_| brand.put(BRAND_UNKNOWN))
    }

    fn [nvmlDeviceGetComputeMode](device: Handle, mode: Out<u32>) {
        device.device().and_then(|_| mode.put(COMPUTE_MODE_DEFAULT))
    }

    fn [nvmlDeviceGetDisplayActive](device: Handle, state: Out<u32>) {
        device.device().and_then(|_| state.put(DISABLED))
    }

    /// A device has no partitions, is none itself, and shares no board.
    fn [nvmlDeviceGetMaxMigDeviceCount | nvmlDeviceIsMigDeviceHandle | nvmlDeviceGetMultiGpuBoard]
        (device: Handle, answer: Out<u32>)
    {
        device.device().and_then(|_| answer.put(0))
    }

    fn [nvmlDeviceGetMemoryInfo](device: Handle, memory: Out<Memory>) {
        memory.put(Memory::of(device.device()?))
    }

    fn [nvmlDeviceGetMemoryInfo_v2](device: Handle, memory: Out<DetailedMemory>) {
        let Memory { total, free, used } = Memory::of(device.device()?);
        // SAFETY: the structure starts with its version, which the caller must set.
        let version = unsafe { memory.cast::<u32>().get() }?;
        if version != size_of::<DetailedMemory>() as u32 | 2 << 24 {
            return Err(Error::FunctionNotFound);
        }
        memory.put(DetailedMemory { version, total, reserved: 0, free, used })
    }

    fn [nvmlDeviceGetComputeRunningProcesses](device: Handle, count: Out<u32>, list: Out<Process<()>>) {
        // SAFETY: the caller sets `count` to the length of `list`.
        unsafe { list_processes(device, count, list, ()) }
    }

    fn [nvmlDeviceGetComputeRunningProcesses_v2 | nvmlDeviceGetComputeRunningProcesses_v3]
        (device: Handle, count: Out<u32>, list: Out<Process<[u32; 2]>>)
    {
        // SAFETY: the caller sets `count` to the length of `list`.
        unsafe { list_processes(device, count, list, [NO_INSTANCE; 2]) }
    }

    /// There are no graphics and no server for many processes, so the list is always empty.
    fn [nvmlDeviceGetGraphicsRunningProcesses | nvmlDeviceGetGraphicsRunningProcesses_v2
        | nvmlDeviceGetGraphicsRunningProcesses_v3 | nvmlDeviceGetMPSComputeRunningProcesses
        | nvmlDeviceGetMPSComputeRunningProcesses_v2 | nvmlDeviceGetMPSComputeRunningProcesses_v3]
        (device: Handle, count: Out<u32>, _list: *mut ())
    {
        device.device().and_then(|_| count.put(0))
    }
}
