//! The table of settings, with each one's flag, variable, help text and parser, and reading [`Options`] by it.

mod checks;
mod device;
mod layers;
mod parse;
mod setting;

use std::ffi::OsString;

use crate::options::Options;
pub use setting::{BadValue, Setting};

/// Every setting, in the order that help lists them.
pub fn settings() -> impl Iterator<Item = &'static Setting> {
    [device::SETTINGS, layers::SETTINGS, checks::SETTINGS].into_iter().flatten()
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
    use std::num::NonZeroU32;

    use super::*;
    use crate::values::{Backend, Bytes, CpuFeatures, Engine};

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
            assert_eq!(read("UNDERSTUDY_CC", text).unwrap().gpu().compute_capability.to_string(), "7.5", "{text}");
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
    fn a_gpu_is_named_in_any_usual_way() {
        for text in ["rtx2080ti", "RTX 2080 Ti", "rtx-2080_ti", "NVIDIA GeForce RTX 2080 Ti"] {
            assert_eq!(read("UNDERSTUDY_GPU", text).unwrap().gpu().name, "rtx2080ti", "{text}");
        }
        assert_eq!(read("UNDERSTUDY_GPU", "Tesla T4").unwrap().gpu().name, "t4");
        let unknown = read("UNDERSTUDY_GPU", "h100").unwrap_err().to_string();
        assert!(unknown.contains("t4, rtx2080ti, a100, a30, rtx3090,"), "{unknown}");
    }

    #[test]
    fn a_gpu_and_a_compute_capability_must_agree() {
        let both = |gpu: &str, cc: &str| {
            Options::from_variables(|name| match name {
                "UNDERSTUDY_GPU" => Some(gpu.into()),
                "UNDERSTUDY_CC" => Some(cc.into()),
                _ => None,
            })
        };
        assert_eq!(both("a30", "8.0").unwrap().gpu().name, "a30");
        assert_eq!(both("", "8.6").unwrap().gpu(), Options::default().gpu());
        assert_eq!(
            both("t4", "8.6").unwrap_err().to_string(),
            "`8.6` is not a valid value for --cc (UNDERSTUDY_CC): use 7.5, which --gpu t4 (UNDERSTUDY_GPU) has, or only \
             one of the two settings"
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
