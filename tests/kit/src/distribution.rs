//! The files of a release. `cargo xtask dist` and the tests make them with the same script.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{files_in, repository};

/// Names a folder of finished files, which the tests then try in place of a packed development build.
pub const VARIABLE: &str = "UNDERSTUDY_TEST_RELEASE";

pub const TARBALL: &str = "understudy-x86_64-linux.tar.gz";
pub const ZIP: &str = "understudy-x86_64-windows.zip";

/// Packs the commands into the folder `out`. `xtask/dist/pack.py` describes the further options.
pub fn packer(command: &Path, for_windows: &Path, out: &Path) -> Command {
    let mut pack = Command::new("python3");
    pack.arg(repository().join("xtask/dist/pack.py")).args([command, for_windows, out]);
    pack
}

/// The wheel in a folder that has been packed into.
pub fn wheel_in(dir: &Path) -> PathBuf {
    files_in(dir, "whl").pop().unwrap_or_else(|| panic!("{} holds no wheel", dir.display()))
}
