//! The values of all settings.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use crate::gpu::GpuModel;
use crate::values::{Backend, Bytes, CpuFeatures, Engine};
use crate::{checks, layers, nvidia};

/// What the user asked for. `None` leaves the choice to the part that knows the machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub backend: Backend,
    pub engine: Engine,
    /// How many threads run kernels.
    pub threads: Option<NonZeroU32>,
    /// How many devices the CPU appears as.
    pub devices: NonZeroU32,
    /// Each device's memory, as a hard budget.
    pub memory: Option<Bytes>,
    /// The model that was chosen, by its name or by its compute capability. See [`Options::gpu`].
    pub chosen_gpu: Option<&'static GpuModel>,
    /// How many multiprocessors each device has, in place of its model's number.
    pub multiprocessors: Option<NonZeroU32>,
    /// Where compiled kernels are kept.
    pub cache_dir: Option<PathBuf>,
    /// The `understudy` executable, which the library runs to compile a kernel.
    pub compiler: Option<PathBuf>,
    /// The newest instructions that kernels may use.
    pub cpu_features: Option<CpuFeatures>,
    /// Whether compiled kernels are named in a file for `perf`.
    pub perf_map: bool,
    /// AMD's `libamdhip64`.
    pub hip_library: Option<PathBuf>,
    /// How long one launch may run.
    pub timeout: Option<Duration>,
    /// Only the driver reads these.
    pub nvidia: nvidia::Variables,
    pub layers: layers::Layers,
    pub checks: checks::Checks,
}

impl Options {
    /// The GPU that each device is modelled on.
    pub fn gpu(&self) -> &'static GpuModel {
        self.chosen_gpu.unwrap_or(&GpuModel::DEFAULT)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            backend: Backend::Cpu,
            engine: Engine::Auto,
            threads: None,
            devices: NonZeroU32::MIN,
            memory: None,
            chosen_gpu: None,
            multiprocessors: None,
            cache_dir: None,
            compiler: None,
            cpu_features: None,
            perf_map: false,
            hip_library: None,
            timeout: None,
            nvidia: nvidia::Variables::default(),
            layers: layers::Layers::default(),
            checks: checks::Checks::default(),
        }
    }
}
