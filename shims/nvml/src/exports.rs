//! The functions of NVML that have an answer for our devices. Their contract is that of NVML's header.

use std::ffi::c_char;

use understudy_ffi::{Out, write_required};
use zluda_api::DRIVER_VERSION;
use zluda_api::device::PciAddress;

use crate::call::{self, Error, Handle, InputText, Result, Status, devices, read_leading_word, write_text};
use crate::usage::used_bytes;
use crate::{DRIVER_RELEASE, Device};

/// Exports one body under each of its names.
macro_rules! exports {
    ($($(#[doc = $doc:literal])* fn [$($name:ident)|+] $parameters:tt $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name $parameters -> Status {
            call::guard(stringify!($name), || $body)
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
struct MemoryInfo {
    total: u64,
    free: u64,
    used: u64,
}

impl MemoryInfo {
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

impl DetailedMemory {
    /// NVML versions a structure by its size, with the revision in the top byte.
    const VERSION: u32 = size_of::<Self>() as u32 | 2 << 24;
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
struct Pci {
    short: ShortPci,
    bus_id: [u8; 32],
}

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

fn find(is_wanted: impl Fn(&Device) -> bool, handle: Option<Out<Handle>>) -> Result {
    let found = devices()?.iter().find(|known| is_wanted(known.device)).ok_or(Error::NotFound)?;
    write_required(&handle, found.handle)
}

/// Lists the one process that can be using `device`: the caller.
///
/// # Safety
/// `count` must hold the length of `list`.
unsafe fn list_processes<T: Copy>(
    device: Handle,
    count: Option<Out<u32>>,
    list: Option<Out<Process<T>>>,
    tail: T,
) -> Result {
    let used = used_bytes(device.device()?);
    // SAFETY: `count` holds the list's length, so it is initialised.
    let room = unsafe { read_leading_word(&count) }?;
    write_required::<_, Error>(&count, used.is_some().into())?;
    match used {
        None => Ok(()),
        Some(_) if room == 0 => Err(Error::InsufficientSize),
        Some(used) => write_required(&list, Process { id: std::process::id(), used, tail }),
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: Status) -> *const c_char {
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

    fn [nvmlSystemGetDriverVersion](text: *mut c_char, room: u32) {
        devices()?;
        // SAFETY: `room` is the buffer's length.
        unsafe { write_text(text, room, DRIVER_RELEASE) }
    }

    fn [nvmlSystemGetNVMLVersion](text: *mut c_char, room: u32) {
        let version = format!("{}.{DRIVER_RELEASE}", DRIVER_VERSION / 1000);
        // SAFETY: `room` is the buffer's length.
        unsafe { write_text(text, room, &version) }
    }

    fn [nvmlSystemGetCudaDriverVersion | nvmlSystemGetCudaDriverVersion_v2](version: Option<Out<i32>>) {
        devices()?;
        write_required(&version, DRIVER_VERSION)
    }

    fn [nvmlUnitGetCount | nvmlGetExcludedDeviceCount | nvmlGetBlacklistDeviceCount](count: Option<Out<u32>>) {
        devices()?;
        write_required(&count, 0)
    }

    fn [nvmlDeviceGetCount | nvmlDeviceGetCount_v2](count: Option<Out<u32>>) {
        write_required(&count, devices()?.len() as u32)
    }

    fn [nvmlDeviceGetHandleByIndex | nvmlDeviceGetHandleByIndex_v2](index: u32, handle: Option<Out<Handle>>) {
        write_required(&handle, devices()?.get(index as usize).ok_or(Error::InvalidArgument)?.handle)
    }

    fn [nvmlDeviceGetHandleByUUID](uuid: InputText, handle: Option<Out<Handle>>) {
        let uuid = devices().and(uuid.read())?;
        find(|device| device.has_uuid(uuid), handle)
    }

    fn [nvmlDeviceGetHandleByPciBusId | nvmlDeviceGetHandleByPciBusId_v2](id: InputText, handle: Option<Out<Handle>>) {
        let id = devices().and(id.read())?;
        PciAddress::parse(id).ok_or(Error::InvalidArgument)?;
        find(|device| device.has_bus_id(id), handle)
    }

    fn [nvmlDeviceGetIndex](device: Handle, index: Option<Out<u32>>) {
        write_required(&index, device.device()?.slot.0)
    }

    fn [nvmlDeviceGetName](device: Handle, text: *mut c_char, room: u32) {
        // SAFETY: `room` is the buffer's length.
        unsafe { write_text(text, room, &device.device()?.name) }
    }

    fn [nvmlDeviceGetUUID](device: Handle, text: *mut c_char, room: u32) {
        // SAFETY: `room` is the buffer's length.
        unsafe { write_text(text, room, &device.device()?.slot.uuid_text()) }
    }

    fn [nvmlDeviceGetPciInfo | nvmlDeviceGetPciInfo_v2](device: Handle, pci: Option<Out<ShortPci>>) {
        write_required(&pci, ShortPci::of(device.device()?))
    }

    fn [nvmlDeviceGetPciInfo_v3](device: Handle, pci: Option<Out<Pci>>) {
        let device = device.device()?;
        write_required(&pci, Pci { short: ShortPci::of(device), bus_id: padded(&device.bus_id()) })
    }

    fn [nvmlDeviceGetCudaComputeCapability](device: Handle, major: Option<Out<u32>>, minor: Option<Out<u32>>) {
        let capability = device.device()?.compute_capability;
        // Each is written even if the other is null.
        let wrote_major: Result = write_required(&major, capability.major);
        let wrote_minor = write_required(&minor, capability.minor);
        wrote_major.and(wrote_minor)
    }

    fn [nvmlDeviceGetArchitecture](device: Handle, architecture: Option<Out<u32>>) {
        write_required(&architecture, device.device()?.architecture() as u32)
    }

    fn [nvmlDeviceGetBrand](device: Handle, brand: Option<Out<u32>>) {
        device.device()?;
        write_required(&brand, BRAND_UNKNOWN)
    }

    fn [nvmlDeviceGetComputeMode](device: Handle, mode: Option<Out<u32>>) {
        device.device()?;
        write_required(&mode, COMPUTE_MODE_DEFAULT)
    }

    fn [nvmlDeviceGetDisplayActive](device: Handle, state: Option<Out<u32>>) {
        device.device()?;
        write_required(&state, DISABLED)
    }

    /// A device has no partitions, is none itself, and shares no board.
    fn [nvmlDeviceGetMaxMigDeviceCount | nvmlDeviceIsMigDeviceHandle | nvmlDeviceGetMultiGpuBoard]
        (device: Handle, answer: Option<Out<u32>>)
    {
        device.device()?;
        write_required(&answer, 0)
    }

    fn [nvmlDeviceGetMemoryInfo](device: Handle, memory: Option<Out<MemoryInfo>>) {
        write_required(&memory, MemoryInfo::of(device.device()?))
    }

    fn [nvmlDeviceGetMemoryInfo_v2](device: Handle, memory: Option<Out<DetailedMemory>>) {
        let MemoryInfo { total, free, used } = MemoryInfo::of(device.device()?);
        // SAFETY: the structure starts with its version, which the caller must set.
        let version = unsafe { read_leading_word(&memory) }?;
        if version != DetailedMemory::VERSION {
            return Err(Error::FunctionNotFound);
        }
        write_required(&memory, DetailedMemory { version, total, reserved: 0, free, used })
    }

    fn [nvmlDeviceGetComputeRunningProcesses]
        (device: Handle, count: Option<Out<u32>>, list: Option<Out<Process<()>>>)
    {
        // SAFETY: the caller sets `count` to the length of `list`.
        unsafe { list_processes(device, count, list, ()) }
    }

    fn [nvmlDeviceGetComputeRunningProcesses_v2 | nvmlDeviceGetComputeRunningProcesses_v3]
        (device: Handle, count: Option<Out<u32>>, list: Option<Out<Process<[u32; 2]>>>)
    {
        // SAFETY: the caller sets `count` to the length of `list`.
        unsafe { list_processes(device, count, list, [NO_INSTANCE; 2]) }
    }

    /// There are no graphics and no server for many processes, so the list is always empty.
    fn [nvmlDeviceGetGraphicsRunningProcesses | nvmlDeviceGetGraphicsRunningProcesses_v2
        | nvmlDeviceGetGraphicsRunningProcesses_v3 | nvmlDeviceGetMPSComputeRunningProcesses
        | nvmlDeviceGetMPSComputeRunningProcesses_v2 | nvmlDeviceGetMPSComputeRunningProcesses_v3]
        (device: Handle, count: Option<Out<u32>>, _list: *mut ())
    {
        device.device()?;
        write_required(&count, 0)
    }
}
