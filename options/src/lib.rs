//! Understudy's settings and its messages to the user.
//!
//! Every setting is one row of [`settings`]. The library reads the rows' variables and the command turns the same rows
//! into flags, so the bare library can do all that the command can and the two cannot drift apart.

#![forbid(unsafe_code)]

pub mod checks;
pub mod clients;
pub mod launch_counter;
pub mod layers;
pub mod message;
pub mod nvidia;
mod settings;
pub mod sources;
mod values;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

pub use settings::{BadValue, Setting, settings};
pub use values::{Backend, Bytes, ComputeCapability, CpuFeatures, Engine};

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
    pub compute_capability: ComputeCapability,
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

impl Default for Options {
    fn default() -> Self {
        Self {
            backend: Backend::Cpu,
            engine: Engine::Auto,
            threads: None,
            devices: NonZeroU32::MIN,
            memory: None,
            compute_capability: ComputeCapability::DEFAULT,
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

impl Options {
    /// Reads this process's `UNDERSTUDY_*` variables.
    pub fn from_env() -> Result<Self, BadValue> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// Reads the variables that `lookup` knows. An empty one counts as unset, as CI templates often leave them so.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, BadValue> {
        let mut options = Self::default();
        for setting in settings() {
            if let Some(value) = lookup(setting.variable).filter(|value| !value.is_empty()) {
                setting.apply(&mut options, &value)?;
            }
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variable: &str, value: &str) -> Result<Options, BadValue> {
        Options::from_variables(|name| (name == variable).then(|| value.into()))
    }

    #[test]
    fn empty_variables_leave_the_defaults() {
        assert_eq!(Options::from_variables(|_| Some(OsString::new())).unwrap(), Options::default());
    }

    #[test]
    fn spellings_are_forgiving() {
        for text in ["8G", "8gb", "8 GiB", " 8192MiB ", "8589934592", "0.0078125T"] {
            assert_eq!(read("UNDERSTUDY_MEMORY", text).unwrap().memory, Some(Bytes(8 << 30)), "{text}");
        }
        for text in ["7.5", "75", "sm_75", "SM75", "compute_75"] {
            assert_eq!(read("UNDERSTUDY_CC", text).unwrap().compute_capability.to_string(), "7.5", "{text}");
        }
        assert_eq!(read("UNDERSTUDY_BACKEND", "CPU").unwrap().backend, Backend::Cpu);
        assert_eq!(read("UNDERSTUDY_ENGINE", " Jit").unwrap().engine, Engine::Jit);
        assert_eq!(read("UNDERSTUDY_THREADS", "3").unwrap().threads, NonZeroU32::new(3));
        assert_eq!(read("UNDERSTUDY_CPU_FEATURES", "AVX2").unwrap().cpu_features, Some(CpuFeatures::Avx2));
        assert_eq!(
            ["on", "1", "Off"].map(|text| read("UNDERSTUDY_PERF_MAP", text).unwrap().perf_map),
            [true, true, false]
        );
    }

    #[test]
    fn a_bad_value_lists_the_good_ones() {
        assert_eq!(
            read("UNDERSTUDY_ENGINE", "fast\n").unwrap_err().to_string(),
            "`fast\\n` is not a valid value for --engine (UNDERSTUDY_ENGINE): use auto, jit or interpreter"
        );
    }

    #[test]
    fn values_out_of_range_are_refused() {
        for text in ["0", "-1G", "8X", "G", "1e30", "99999999999T", "nan", "8"] {
            assert!(read("UNDERSTUDY_MEMORY", text).is_err(), "{text}");
        }
        for text in ["0", "17", "two"] {
            assert!(read("UNDERSTUDY_DEVICES", text).is_err(), "{text}");
        }
        for text in ["8", "8.5", "sm_", "3.5", "é"] {
            assert!(read("UNDERSTUDY_CC", text).is_err(), "{text}");
        }
    }
}
