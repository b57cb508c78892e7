//! What the tests of other platforms share: building for them, and launching a kernel there.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{Run, TIME_LIMIT, Tool, command, repository};

/// `cargo SUBCOMMAND` for another target. rustup may have no way to add one, so the standard library is built too.
pub fn cargo(subcommand: &str, target: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.current_dir(repository()).args([subcommand, "--locked", "--target", target]);
    cargo.arg("-Zbuild-std=std,panic_unwind").env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", target_dir());
    cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", Tool::RustSource.prefix().join("lib/rustlib/src/rust/library"));
    cargo
}

fn target_dir() -> PathBuf {
    command().with_file_name("../cross")
}

/// Runs a `cargo build` in the profile for tests. Returns the folder of its products.
pub(crate) fn build(cargo: &mut Command, target: &str) -> PathBuf {
    cargo.args(["--profile", "emulated"]).run_with(&[], 8 * TIME_LIMIT).expect_success();
    target_dir().join(target).join("emulated")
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
    pub(crate) const LAUNCHER: &'static str = "tests/programs/launcher.cpp";

    /// `launcher` starts a platform's build of [`Self::LAUNCHER`].
    pub fn run(self, mut launcher: Command) {
        let dir = tempfile::tempdir().expect("a temporary folder");
        let files: Vec<PathBuf> = (0..self.buffers.len()).map(|index| dir.path().join(index.to_string())).collect();
        for (file, bytes) in files.iter().zip(&*self.buffers) {
            fs::write(file, bytes).expect("it is writable");
        }
        launcher.arg(self.kernel).args(self.grid.iter().chain(&self.block).map(u32::to_string));
        launcher.args(&files).args(self.words.iter().map(u32::to_string));
        launcher.run_with(self.ptx.as_bytes(), TIME_LIMIT).expect_success();
        for (file, bytes) in files.iter().zip(self.buffers) {
            *bytes = fs::read(file).expect("it is still there");
        }
    }
}
