//! The settings of forwarding, and of the layers that watch calls.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::Setting;
use crate::settings::{path, switch, word};

pub const NVIDIA_DRIVER: &str = "UNDERSTUDY_NVIDIA_DRIVER";
pub const TRACE: &str = "UNDERSTUDY_TRACE";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layers {
    /// The library that `--backend nvidia` passes calls to.
    pub nvidia_driver: Option<PathBuf>,
    pub trace: Option<Trace>,
    pub summary: bool,
    pub cache_allocations: bool,
}

impl Layers {
    /// The variables that name files, with absolute paths, since a program may change its working folder.
    pub fn paths(&self) -> Vec<(&'static str, OsString)> {
        let paths =
            [(NVIDIA_DRIVER, self.nvidia_driver.as_deref()), (TRACE, self.trace.as_ref().and_then(Trace::file))];
        paths.into_iter().filter_map(|(variable, path)| Some((variable, path?.into()))).collect()
    }
}

/// Where a trace goes, and in what form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trace {
    StandardError,
    Text(PathBuf),
    /// Chrome's trace format.
    Json(PathBuf),
}

impl Trace {
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::StandardError => None,
            Self::Text(file) | Self::Json(file) => Some(file),
        }
    }

    fn parse(value: &OsStr) -> Result<Option<Self>, String> {
        Ok(match switch(value) {
            Ok(on) => on.then_some(Self::StandardError),
            Err(_) if word(value).ends_with(".json") => Some(Self::Json(path(value)?)),
            Err(_) => Some(Self::Text(path(value)?)),
        })
    }
}

pub(crate) const SETTINGS: &[Setting] = &[
    Setting {
        flag: "trace",
        variable: TRACE,
        value_name: "FILE",
        alone: Some("on"),
        help: "Show each call, on standard error or in FILE; a .json file is for Perfetto [default: off]",
        store: |options, value| Trace::parse(value).map(|trace| options.layers.trace = trace),
    },
    Setting {
        flag: "summary",
        variable: "UNDERSTUDY_SUMMARY",
        value_name: "on|off",
        alone: Some("on"),
        help: "At exit, show the time by call and by kernel, copies, peak memory and leaks [default: off]",
        store: |options, value| switch(value).map(|on| options.layers.summary = on),
    },
    Setting {
        flag: "nvidia-driver",
        variable: NVIDIA_DRIVER,
        value_name: "FILE",
        alone: None,
        help: "The driver behind --backend nvidia [default: the system's libcuda.so.1]",
        store: |options, value| path(value).map(|path| options.layers.nvidia_driver = Some(path)),
    },
    Setting {
        flag: "cache-allocations",
        variable: "UNDERSTUDY_CACHE_ALLOCATIONS",
        value_name: "on|off",
        alone: Some("on"),
        help: "Reuse freed device memory instead of returning it to NVIDIA's driver [default: off]",
        store: |options, value| switch(value).map(|on| options.layers.cache_allocations = on),
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_chooses_the_form_of_a_trace() {
        let parse = |text: &str| Trace::parse(text.as_ref()).unwrap();
        assert_eq!([parse("1"), parse("Off")], [Some(Trace::StandardError), None]);
        assert_eq!(parse("/a/Run.JSON"), Some(Trace::Json("/a/Run.JSON".into())));
        assert_eq!(parse("/a/json"), Some(Trace::Text("/a/json".into())));
    }
}
