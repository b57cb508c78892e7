//! The options of forwarding, and of the layers that intercept calls.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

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
}
