//! The folder of third-party tools. `cargo xtask` fills it, and tests only read it.
//!
//! It lies outside the repository so that every checkout shares one copy. A tool counts as installed only once its
//! stamp is written, so an interrupted installation is started again.

use std::env;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// `$UNDERSTUDY_TOOLS_DIR`, or `understudy-tools` in the user's cache folder.
pub fn tools_dir() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let chosen = variable("UNDERSTUDY_TOOLS_DIR").unwrap_or_else(|| {
        let cache = variable("XDG_CACHE_HOME").or_else(|| env::home_dir().map(|home| home.join(".cache")));
        cache.expect("there is no home folder: set UNDERSTUDY_TOOLS_DIR").join("understudy-tools")
    });
    std::path::absolute(chosen).expect("the current folder exists")
}

/// Excludes other threads and processes from `path` until the returned file is dropped.
pub fn lock(path: &Path) -> io::Result<File> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    let file = File::create(path.with_added_extension("lock"))?;
    file.lock()?;
    Ok(file)
}

/// The virtual environment that holds the pins of `tests/clients/NAME`, once it is installed.
pub fn client_environment(name: &str) -> PathBuf {
    tools_dir().join("clients").join(name)
}

/// The versions in [`Tool::Pythons`].
pub const PYTHONS: [&str; 7] = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"];

/// Something that `cargo xtask` installs in [`tools_dir`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// nvcc 13.0 with its headers and its runtime, static and shared.
    Cuda13,
    /// The shared runtime 12.9 and its headers.
    Cudart12,
    /// The shared runtime 11.8 and its headers.
    Cudart11,
    /// The headers that `cuda_types` is generated from.
    Headers,
    /// NVML's header, in `nvidia/cu13/include`, and its binding for Python.
    Nvml,
    /// The runtime 13.0 for Arm.
    ArmCudart,
    /// The runtimes 11.8, 12.9 and 13.0 for Windows, in `11`, `12` and `13`.
    WindowsCudart,
    /// A Windows installation under Wine.
    Wine,
    /// The sources of this Rust's standard library.
    RustSource,
    /// AMD's HIP runtime 6.3, with comgr and the headers of HSA.
    Hip,
    /// The headers of HIP 6 and 7, in `6` and `7`.
    HipHeaders,
    /// Each of [`PYTHONS`], in a folder of that name.
    Pythons,
    /// LLVM 22, where the system has none.
    Llvm,
    /// What releases are built with: LLVM 22, and a GCC that links against glibc 2.17.
    Portable,
    /// `auditwheel`, as a Python module.
    Auditwheel,
    /// `actionlint` and `shellcheck`, where the system has none.
    Actionlint,
    /// PoCL, the peer in benchmarks. `etc/OpenCL/vendors` and `lib/libOpenCL.so.1` lie under its prefix.
    Pocl,
    /// Intel's OpenCL runtime for CPUs, the faster peer. `vendors` and `lib/libintelocl.so` lie under its prefix.
    IntelOpenCl,
}

impl Tool {
    /// The name of [`Tool::stamp`].
    pub const STAMP: &str = ".installed";

    /// The folder that the package manager installs into.
    pub fn dir(self) -> PathBuf {
        tools_dir().join(match self {
            Self::Cuda13 => "cuda-13.0",
            Self::Cudart12 => "cudart-12.9",
            Self::Cudart11 => "cudart-11.8",
            Self::Headers => "headers-13.4",
            Self::Nvml => "nvml-13.4",
            Self::ArmCudart => "cudart-13.0-aarch64",
            Self::WindowsCudart => "cudart-windows",
            Self::Wine => "wine",
            Self::RustSource => "rust-src",
            Self::Hip => "hip-6.3.3",
            Self::HipHeaders => "hip-headers-6.2-7.1",
            Self::Pythons => "pythons-3.9-3.15",
            Self::Llvm => "llvm-22",
            Self::Portable => "llvm-22-gcc-14-glibc-2.17",
            Self::Auditwheel => "auditwheel-6",
            Self::Actionlint => "actionlint-1",
            Self::Pocl => "pocl-7.1",
            Self::IntelOpenCl => "intel-opencl-2026.2",
        })
    }

    /// The file whose presence says that the installation finished.
    pub fn stamp(self) -> PathBuf {
        self.dir().join(Self::STAMP)
    }

    /// Where `bin`, `include` and `lib` are, or will be once the tool is installed.
    pub fn expected_prefix(self) -> PathBuf {
        match self {
            Self::Cuda13 | Self::Headers | Self::ArmCudart => self.dir().join("nvidia/cu13"),
            Self::Cudart12 | Self::Cudart11 => self.dir().join("nvidia/cuda_runtime"),
            Self::Portable => self.dir().join("prefix"),
            _ => self.dir(),
        }
    }

    /// The folder that holds the tool's `bin`, `include` and `lib`. Panics if the tool is not installed.
    pub fn prefix(self) -> PathBuf {
        let task = if matches!(self, Self::Pocl | Self::IntelOpenCl) { "bench" } else { "setup" };
        assert!(self.stamp().exists(), "{} is not installed: run `cargo xtask {task}`", self.dir().display());
        self.expected_prefix()
    }
}
