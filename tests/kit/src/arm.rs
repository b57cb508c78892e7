//! Builds the libraries for 64-bit Arm, and runs programs on them under qemu.
//!
//! The library starts the host's own command to compile its kernels.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::cross::{self, Launch};
use crate::{Nvcc, Tool, command, sys, with_test_settings};

const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const GCC: &str = "aarch64-linux-gnu-gcc";
pub const GXX: &str = "aarch64-linux-gnu-g++";
pub const QEMU: &str = "qemu-aarch64";

/// A folder with the driver and the library for compilers.
fn library_dir() -> &'static Path {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut cargo = cross::cargo("build", TARGET);
        cargo.args(["-p", "zluda_dylib", "-p", "understudy_compilers"]);
        let dir = cross::build(cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", GCC), TARGET);
        sys::ensure_link(Path::new("libcuda.so"), &dir.join("libcuda.so.1")).expect("the target folder is writable");
        dir
    });
    &DIR
}

/// Has nvcc build for Arm.
pub fn cross(nvcc: Nvcc) -> Nvcc {
    nvcc.flags(["-ccbin", GXX, &format!("-L{}", Tool::ArmCudart.prefix().join("lib").display())])
}

/// Runs `program` on our libraries, loaded as `understudy run` would have them.
pub fn emulated(program: &Path, engine: &str) -> Command {
    let dir = library_dir().display();
    let mut qemu = Command::new(QEMU);
    with_test_settings(&mut qemu).env("UNDERSTUDY_ENGINE", engine).env("UNDERSTUDY_COMPILER", command());
    qemu.args(["-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu", "-E", &format!("LD_LIBRARY_PATH={dir}")]);
    qemu.args(["-E", &format!("LD_PRELOAD={dir}/libunderstudy_compilers.so")]).arg(program);
    qemu
}

/// Builds a program for Arm that uses the driver API alone.
pub fn driver_program(source: &str) -> PathBuf {
    let driver = format!("-L{}", library_dir().display());
    cross(Nvcc::new(source)).flags(["-cudart=none", &driver, "-lcuda"]).program()
}

/// The program that runs a [`Launch`] on Arm.
pub fn launcher(engine: &str) -> Command {
    static LAUNCHER: LazyLock<PathBuf> = LazyLock::new(|| driver_program(Launch::LAUNCHER));
    emulated(&LAUNCHER, engine)
}
