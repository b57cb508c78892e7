//! Finds or installs the LLVM that builds link.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use understudy_testkit::{Tool, lock, tools_dir};

use super::managers::{apt, conda, once};
use crate::shell;

/// Where a build finds LLVM 22.
pub enum Llvm {
    /// Where llvm-sys looks by itself.
    System,
    /// conda-forge's, under this prefix.
    Private(PathBuf),
}

pub const LLVM_PREFIX: &str = "LLVM_SYS_221_PREFIX";

impl Llvm {
    /// Finds LLVM 22, or installs Debian's, or else conda-forge's.
    pub fn ensure() -> Result<Self> {
        let _lock = lock(&tools_dir().join("apt"))?;
        if env::var_os(LLVM_PREFIX).is_some() || system_has_llvm() {
            return Ok(Self::System);
        }
        if !Tool::Llvm.stamp().exists() {
            match apt(&["llvm-22-dev", "libpolly-22-dev", "libzstd-dev", "zlib1g-dev", "libffi-dev", "libxml2-dev"]) {
                Ok(()) => return Ok(Self::System),
                Err(error) => eprintln!("The system's packages do not give LLVM 22: {error:#}"),
            }
        }
        let packages = ["llvmdev=22", "zlib", "zstd", "libffi", "libxml2-devel"];
        once(Tool::Llvm, "LLVM 22 from conda-forge", |dir| conda(dir, &packages)).map(Self::Private).context(
            "LLVM 22 is missing. Install `llvm-22-dev` and `libpolly-22-dev` (https://apt.llvm.org has them for \
             Debian and Ubuntu), or put micromamba on the search path, or set LLVM_SYS_221_PREFIX to an installation",
        )
    }

    /// A cargo command, in the repository, that builds against this LLVM.
    pub fn cargo(&self) -> Command {
        let mut cargo = shell::cargo();
        if let Self::Private(prefix) = self {
            let flags = env::var("RUSTFLAGS").unwrap_or_default();
            let run_path = format!("-Clink-arg=-Wl,-rpath,{}", prefix.join("lib").display());
            let flags: Vec<_> = flags.split_whitespace().chain([&*run_path]).collect();
            cargo.env(LLVM_PREFIX, prefix).env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        }
        cargo
    }
}

/// Debian's `llvm-22` brings `llvm-config-22` without the headers or Polly's archive, so look for those too.
fn system_has_llvm() -> bool {
    ["llvm-config-22", "llvm-config"].into_iter().any(|config| {
        let ask = |question| shell::output(Command::new(config).arg(question)).unwrap_or_default();
        ask("--version").starts_with("22.")
            && Path::new(&ask("--includedir")).join("llvm-c/Core.h").exists()
            && static_libraries_exist(config)
    })
}

fn static_libraries_exist(config: &str) -> bool {
    let files = shell::output(Command::new(config).args(["--link-static", "--libfiles"]));
    files.is_some_and(|files| files.split_whitespace().all(|file| Path::new(file).exists()))
}
