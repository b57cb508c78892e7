//! What HIP says of its devices, in the driver's terms.

use std::ffi::c_char;

use hip_runtime_sys::*;
use understudy_backend::{Capabilities, DeviceId, Features, Result};
use understudy_ir::amd::{BARRIER_STATE_BYTES, Gpu, TICK_FRACTION_BITS};
use understudy_options::message::Escaped;
use understudy_options::{Multiprocessor, Options};

use crate::runtime::{Runtime, call, call_out, no_device};
use crate::sys;

// The occupancy that a kernel which was compiled for the largest block is sure of, however many registers it uses.
const RESIDENT_THREADS: u32 = 1024;
const RESIDENT_BLOCKS: u32 = 8;
/// Each resident block has its barriers' state, and its own shared memory is rounded up by as much again.
const RESERVED_SHARED_BYTES: u32 = RESIDENT_BLOCKS * 2 * BARRIER_STATE_BYTES;
/// The rate of the constant clock on most GPUs, for a runtime that does not say.
const USUAL_CLOCK_KHZ: u32 = 100_000;
const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;

/// One of HIP's devices.
pub struct Device {
    pub capabilities: Capabilities,
    pub gpu: Gpu,
    /// The runtime's version and file.
    pub runtime: String,
    /// See [`ImplicitArg::TickLength`](understudy_ir::amd::ImplicitArg::TickLength).
    pub(crate) tick_length: u64,
    pub(crate) has_host_atomics: bool,
    pub(crate) has_virtual_memory: bool,
}

/// Starts HIP, which obeys `HIP_VISIBLE_DEVICES` or else `CUDA_VISIBLE_DEVICES`. There is at least one device.
pub fn describe(options: &Options) -> Result<Vec<Device>> {
    let runtime = Runtime::open(options)?;
    let mut count = 0;
    // SAFETY: it takes only a number.
    let mut code = unsafe { (runtime.hip.hipInit)(0) };
    if code == hipSuccess {
        // SAFETY: it writes one integer.
        code = unsafe { (runtime.hip.hipGetDeviceCount)(&mut count) };
    }
    if count <= 0 {
        let why = sys::driver_problem().unwrap_or_else(|| format!("it answered {}", runtime.hip.error_name(code)));
        return Err(no_device(format_args!("HIP finds no AMD GPU; {why}")));
    }
    let mut peer_access = true;
    for (device, peer) in pairs(count) {
        // SAFETY: it writes one integer.
        peer_access &= unsafe { call_out!(runtime, hipDeviceCanAccessPeer(device, peer)) }? != 0;
    }
    (0..count).map(|index| Device::new(runtime, index, options, peer_access)).collect()
}

/// Each device with each other one.
fn pairs(count: i32) -> impl Iterator<Item = (i32, i32)> {
    (0..count).flat_map(move |a| (0..count).map(move |b| (a, b))).filter(|(a, b)| a != b)
}

/// The driver keeps CUDA's rules about which context may reach which, so to HIP all may.
pub(crate) fn connect_peers(runtime: &Runtime, devices: &[Device]) -> Result<()> {
    if !devices[0].capabilities.features.peer_access {
        return Ok(());
    }
    for (device, peer) in pairs(devices.len() as i32) {
        runtime.select(DeviceId(device as u32))?;
        // SAFETY: it takes only numbers.
        let code = unsafe { (runtime.hip.hipDeviceEnablePeerAccess)(peer, 0) };
        if code != hipErrorPeerAccessAlreadyEnabled {
            runtime.check("hipDeviceEnablePeerAccess", code)?;
        }
    }
    Ok(())
}

/// The C string at the start of the array.
fn text(characters: &[c_char]) -> String {
    let bytes: Vec<u8> = characters.iter().map(|&c| c as u8).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Device {
    fn new(runtime: &Runtime, index: i32, options: &Options, peer_access: bool) -> Result<Self> {
        // SAFETY: the structure has HIP's size.
        let properties = unsafe { call_out!(runtime, hipGetDevicePropertiesR0600(index)) }?;
        // SAFETY: it writes one integer.
        let attribute =
            |which| unsafe { call_out!(runtime, hipDeviceGetAttribute(which, index)) }.map(|n| n.max(0) as u32);
        // Not every release knows every attribute.
        let has = |which| attribute(which).is_ok_and(|value| value != 0);
        let architecture = text(&properties.gcnArchName);
        let gpu = architecture.parse().map_err(|targets| {
            let advice = "HIP_VISIBLE_DEVICES can hide it";
            no_device(format_args!("device {index} is a {}, and {targets}; {advice}", Escaped(&architecture)))
        })?;
        let mut least_priority = 0;
        let mut greatest_priority = 0;
        // SAFETY: it writes two integers.
        unsafe { call!(runtime, hipDeviceGetStreamPriorityRange(&mut least_priority, &mut greatest_priority)) }?;
        let shared_bytes = attribute(hipDeviceAttributeMaxSharedMemoryPerBlock)? - RESERVED_SHARED_BYTES;
        let clock_khz = match attribute(hipDeviceAttributeWallClockRate) {
            Ok(0) | Err(_) => USUAL_CLOCK_KHZ,
            Ok(rate) => rate,
        };
        let memory_bytes = properties.totalGlobalMem as u64;
        Ok(Self {
            capabilities: Capabilities {
                name: format!("{} (Understudy)", text(&properties.name)),
                compute_capability: options.gpu().compute_capability,
                memory_bytes: options.memory.map_or(memory_bytes, |budget| budget.0.min(memory_bytes)),
                multiprocessors: attribute(hipDeviceAttributeMultiprocessorCount)?,
                multiprocessor: Multiprocessor {
                    blocks: RESIDENT_BLOCKS,
                    threads: RESIDENT_THREADS,
                    shared_bytes,
                    shared_bytes_per_block: shared_bytes,
                    reserved_shared_bytes: 0,
                    shared_granule: 1,
                    carveouts: &[],
                    register_partitions: options.gpu().multiprocessor.register_partitions,
                },
                l2_bytes: options.gpu().l2_bytes,
                // HIP also has a priority below the default, which CUDA lacks.
                priorities: greatest_priority.min(0)..=0,
                features: Features {
                    cooperative_launch: has(hipDeviceAttributeCooperativeLaunch),
                    host_registration: true,
                    managed_memory: has(hipDeviceAttributeManagedMemory),
                    ipc: true,
                    value_commands: true,
                    peer_access,
                    ..Features::default()
                },
            },
            gpu,
            runtime: format!("HIP {}.{} in {}", runtime.major_version, runtime.minor_version, runtime.file.display()),
            tick_length: (NANOSECONDS_PER_MILLISECOND << TICK_FRACTION_BITS) / u64::from(clock_khz),
            has_host_atomics: has(hipDeviceAttributeHostNativeAtomicSupported),
            has_virtual_memory: has(hipDeviceAttributeVirtualMemoryManagementSupported),
        })
    }
}
