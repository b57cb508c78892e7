//! The settings that choose the back end and describe the device.

use std::ffi::OsStr;

use super::parse::{count, path, switch, word};
use super::setting::Setting;
use crate::gpu::GpuModel;
use crate::options::Options;
use crate::values::{Bytes, duration};

const MAX_THREADS: u32 = 1024;
const MAX_DEVICES: u32 = 16;
const MAX_MULTIPROCESSORS: u32 = 1024;
/// A smaller budget is a forgotten unit.
const MIN_MEMORY: Bytes = Bytes(1 << 20);

pub const SETTINGS: &[Setting] = &[
    Setting {
        flag: "backend",
        variable: "UNDERSTUDY_BACKEND",
        value_name: "NAME",
        implicit_value: None,
        help: "What runs the kernels: cpu, hip or nvidia [default: cpu]",
        store: |options, value| word(value).parse().map(|backend| options.backend = backend),
    },
    Setting {
        flag: "engine",
        variable: "UNDERSTUDY_ENGINE",
        value_name: "NAME",
        implicit_value: None,
        help: "auto (interpret a kernel until it is hot, then compile it), jit or interpreter [default: auto]",
        store: |options, value| word(value).parse().map(|engine| options.engine = engine),
    },
    Setting {
        flag: "threads",
        variable: "UNDERSTUDY_THREADS",
        value_name: "N",
        implicit_value: None,
        help: "Threads that run kernels [default: the cores that this process may use]",
        store: |options, value| count(value, MAX_THREADS).map(|threads| options.threads = Some(threads)),
    },
    Setting {
        flag: "devices",
        variable: "UNDERSTUDY_DEVICES",
        value_name: "N",
        implicit_value: None,
        help: "Devices that the program sees [default: 1]",
        store: |options, value| count(value, MAX_DEVICES).map(|devices| options.devices = devices),
    },
    Setting {
        flag: "memory",
        variable: "UNDERSTUDY_MEMORY",
        value_name: "SIZE",
        implicit_value: None,
        help: "Memory of each device, such as 8GiB [default: its share of 3/4 of what this process may use]",
        store: |options, value| {
            let size = Bytes::parse(&word(value)).filter(|size| *size >= MIN_MEMORY);
            options.memory =
                Some(size.ok_or_else(|| format!("a size of at least {MIN_MEMORY}, such as 512M or 8GiB"))?);
            Ok(())
        },
    },
    Setting {
        flag: "gpu",
        variable: "UNDERSTUDY_GPU",
        value_name: "MODEL",
        implicit_value: None,
        help: "The GPU whose compute capability and limits the device has, such as t4, a100 or l4 [default: rtx3090]",
        store: |options, value| GpuModel::named(&word(value)).map(|model| options.chosen_gpu = Some(model)),
    },
    Setting {
        flag: "cc",
        variable: "UNDERSTUDY_CC",
        value_name: "X.Y",
        implicit_value: None,
        help: "Compute capability of the device, with the limits of a common GPU of that kind [default: 8.6]",
        store: store_compute_capability,
    },
    Setting {
        flag: "multiprocessors",
        variable: "UNDERSTUDY_MULTIPROCESSORS",
        value_name: "N",
        implicit_value: None,
        help: "Multiprocessors of each device on the CPU [default: as many as the GPU has]",
        store: |options, value| count(value, MAX_MULTIPROCESSORS).map(|count| options.multiprocessors = Some(count)),
    },
    Setting {
        flag: "timeout",
        variable: "UNDERSTUDY_TIMEOUT",
        value_name: "TIME",
        implicit_value: None,
        help: "End a kernel that runs longer than this on the CPU, such as 30s or 5m [default: no limit]",
        store: |options, value| {
            options.timeout = Some(duration(&word(value)).ok_or("a time such as 500ms, 30s, 5m or 1h")?);
            Ok(())
        },
    },
    Setting {
        flag: "cache-dir",
        variable: "UNDERSTUDY_CACHE_DIR",
        value_name: "DIR",
        implicit_value: None,
        help: "Where compiled kernels are kept [default: understudy in the user's cache folder]",
        store: |options, value| path(value).map(|path| options.cache_dir = Some(path)),
    },
    Setting {
        flag: "compiler",
        variable: "UNDERSTUDY_COMPILER",
        value_name: "FILE",
        implicit_value: None,
        help: "The understudy executable that compiles kernels [default: the one beside the library]",
        store: |options, value| path(value).map(|path| options.compiler = Some(path)),
    },
    Setting {
        flag: "cpu-features",
        variable: "UNDERSTUDY_CPU_FEATURES",
        value_name: "NAME",
        implicit_value: None,
        help: "The newest instructions that kernels may use: baseline, avx2 or avx512 [default: all that the CPU has]",
        store: |options, value| word(value).parse().map(|features| options.cpu_features = Some(features)),
    },
    Setting {
        flag: "perf-map",
        variable: "UNDERSTUDY_PERF_MAP",
        value_name: "on|off",
        implicit_value: None,
        help: "Write /tmp/perf-PID.map, so that perf names compiled kernels [default: off]",
        store: |options, value| switch(value).map(|on| options.perf_map = on),
    },
    Setting {
        flag: "hip-library",
        variable: "UNDERSTUDY_HIP_LIBRARY",
        value_name: "FILE",
        implicit_value: None,
        help: "AMD's libamdhip64.so, for --backend hip [default: from ROCM_PATH, the loader's path or /opt/rocm]",
        store: |options, value| path(value).map(|path| options.hip_library = Some(path)),
    },
];

/// `--gpu` comes earlier in the table, so a model that it names is known here.
fn store_compute_capability(options: &mut Options, value: &OsStr) -> Result<(), String> {
    let usual = GpuModel::of_capability(&word(value))?;
    let GpuModel { name, compute_capability, .. } = *options.chosen_gpu.get_or_insert(usual);
    if *compute_capability == usual.compute_capability {
        Ok(())
    } else {
        Err(format!("{compute_capability}, which --gpu {name} (UNDERSTUDY_GPU) has, or only one of the two settings"))
    }
}
