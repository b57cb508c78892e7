//! Builds the libraries for 64-bit Arm, and runs programs on them under qemu.
//!
//! The library starts the host's own command to compile its kernels.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Nvcc, Run, TIME_LIMIT, Tool, command, repository, sys, with_test_settings};

const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const GCC: &str = "aarch64-linux-gnu-gcc";
pub const GXX: &str = "aarch64-linux-gnu-g++";
pub const QEMU: &str = "qemu-aarch64";

/// A folder with the driver and the library for compilers.
fn library_dir() -> &'static Path {
    static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
        let target_dir = command().with_file_name("../arm");
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(repository()).args(["build", "--locked", "--profile", "emulated", "--target", TARGET]);
        cargo.args(["-p", "zluda_dylib", "-p", "understudy_compilers", "--target-dir"]).arg(&target_dir);
        cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", GCC);
        // rustup may have no way to add the target, so the standard library is built too.
        cargo.arg("-Zbuild-std=std,panic_unwind").env("RUSTC_BOOTSTRAP", "1");
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", Tool::RustSource.prefix().join("lib/rustlib/src/rust/library"));
        cargo.run_with(&[], 8 * TIME_LIMIT).expect_success();
        let dir = target_dir.join(TARGET).join("emulated");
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
    let (dir, mut qemu) = (library_dir().display(), Command::new(QEMU));
    with_test_settings(&mut qemu).env("UNDERSTUDY_ENGINE", engine).env("UNDERSTUDY_COMPILER", command());
    qemu.args(["-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu", "-E", &format!("LD_LIBRARY_PATH={dir}")]);
    qemu.args(["-E", &format!("LD_PRELOAD={dir}/libunderstudy_compilers.so")]).arg(program);
    qemu
}

/// One launch, in a process of its own. Its parameters are the addresses of `buffers` and then `words`.
pub struct Launch<'a> {
    pub ptx: &'a str,
    pub kernel: &'a str,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub buffers: &'a mut [Vec<u8>],
    pub words: &'a [u32],
}

impl Launch<'_> {
    pub fn run(self, engine: &str) {
        static LAUNCHER: LazyLock<PathBuf> = LazyLock::new(|| {
            let driver = format!("-L{}", library_dir().display());
            cross(Nvcc::new("tests/programs/launcher.cpp")).flags(["-cudart=none", &driver, "-lcuda"]).program()
        });
        let dir = tempfile::tempdir().expect("a temporary folder");
        let files: Vec<PathBuf> = (0..self.buffers.len()).map(|index| dir.path().join(index.to_string())).collect();
        files.iter().zip(&*self.buffers).for_each(|(file, bytes)| fs::write(file, bytes).expect("it is writable"));
        let mut launcher = emulated(&LAUNCHER, engine);
        launcher.arg(self.kernel).args(self.grid.iter().chain(&self.block).map(u32::to_string));
        launcher.args(&files).args(self.words.iter().map(u32::to_string));
        launcher.run_with(self.ptx.as_bytes(), TIME_LIMIT).expect_success();
        files.iter().zip(self.buffers).for_each(|(file, bytes)| *bytes = fs::read(file).expect("it is still there"));
    }
}
