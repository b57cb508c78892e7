//! The ways of installing Understudy.
//!
//! These tests try the development build, packed as a release is. `cargo xtask dist --check` has them try the release
//! itself, and adds the ignored ones, which make release builds or download much.

mod action;
mod completions;
mod installs;
mod python;
mod user;

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use understudy_testkit::{Run, command, distribution, lock, windows};

/// The folder with the tarball, the wheel, the zip and their checksums.
fn release() -> &'static Path {
    static RELEASE: LazyLock<(PathBuf, File)> = LazyLock::new(|| {
        let packed = command().with_file_name("test-dist");
        // It is held until the process ends, so that another run of the tests does not pack into the same folder.
        let guard = lock(&packed).unwrap();
        let dir = env::var_os(distribution::VARIABLE).map(PathBuf::from).unwrap_or_else(|| {
            let _ = std::fs::remove_dir_all(&packed);
            distribution::packer(&command(), windows::built_command(), &packed).run().expect_success();
            packed
        });
        (dir, guard)
    });
    &RELEASE.0
}

fn tarball() -> PathBuf {
    release().join(distribution::TARBALL)
}

fn wheel() -> PathBuf {
    distribution::wheel_in(release())
}

/// `pip install`, for the interpreter `python`, which need have no pip of its own.
fn pip_install(python: &Path) -> Command {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "--python"]).arg(python);
    pip.args(["install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-compile"]);
    pip
}
