//! The GPU that the CPU poses as.

use std::num::NonZeroU32;

use understudy_backend::{Capabilities, Features};
use understudy_options::Options;

use crate::sys;
use crate::sys::shared_file::SharedFile;

const MOST_URGENT: i32 = -5;
const MIB: u64 = 1 << 20;

/// What each device is, under these options.
pub fn describe(options: &Options) -> Capabilities {
    let gpu = options.gpu();
    let count = u64::from(options.devices.get());
    // A program that fills its device must leave room for itself, or the system kills it without a word.
    let default_memory = || sys::machine::memory_bytes() / 4 * 3 / count / MIB * MIB;
    Capabilities {
        name: "Understudy CPU".into(),
        compute_capability: gpu.compute_capability,
        memory_bytes: options.memory.map_or_else(default_memory, |memory| memory.0),
        multiprocessors: options.multiprocessors.map_or(gpu.multiprocessors, NonZeroU32::get),
        multiprocessor: gpu.multiprocessor,
        l2_bytes: gpu.l2_bytes,
        priorities: MOST_URGENT..=0,
        features: Features {
            cooperative_launch: true,
            host_registration: true,
            host_addresses: true,
            portable_mappings: SharedFile::IS_EXPORTABLE,
            textures: true,
            waiting_host_functions: true,
            managed_memory: true,
            low_addresses: true,
            ipc: SharedFile::IS_EXPORTABLE,
            value_commands: true,
            peer_access: true,
        },
    }
}
