//! The package managers, and installing with them once.
//!
//! Each installation holds a lock and ends by writing a stamp, so tasks may run at once and an interrupted one leaves
//! nothing half usable.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use understudy_testkit::{Tool, lock, tools_dir};

use crate::shell;

/// Runs `fill` on the tool's empty folder, unless the tool is already there. Returns its prefix.
pub(super) fn once(tool: Tool, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    once_in(&tool.dir(), "", what, fill)?;
    Ok(tool.prefix())
}

/// Runs `fill` on the emptied folder `dir`, unless it was filled for the same `pins`.
pub fn once_in(dir: &Path, pins: &str, what: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock(dir).with_context(|| format!("cannot write to {}", tools_dir().display()))?;
    let stamp = dir.join(Tool::STAMP);
    if !fs::read_to_string(&stamp).is_ok_and(|present| present == pins) {
        eprintln!("Installing {what} into {}", dir.display());
        if dir.exists() {
            fs::remove_dir_all(dir)?;
        }
        fill(dir).with_context(|| format!("cannot install {what}"))?;
        fs::write(stamp, pins)?;
    }
    Ok(())
}

pub(super) const PIP_OPTIONS: [&str; 3] = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:"];

pub fn python() -> Result<PathBuf> {
    shell::find(&["python3", "python"]).context("Python 3 is not on the search path")
}

/// The package index that pip has been told to use in place of its default.
pub fn pip_index() -> Option<String> {
    let configured =
        || shell::output(Command::new(python().ok()?).args(["-m", "pip", "config", "get", "global.index-url"]));
    env::var("PIP_INDEX_URL").ok().or_else(configured)
}

pub fn pip(dir: &Path, requirements: &[&str]) -> Result<()> {
    let python = python()?;
    let has_pip = shell::output(Command::new(&python).args(["-m", "pip", "--version"])).is_some();
    ensure!(has_pip, "Python has no pip: install it (`python3-pip` on Debian and Ubuntu)");
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "install"]).args(PIP_OPTIONS).arg("--target");
    shell::run(pip.arg(dir).args(requirements).env("PIP_ROOT_USER_ACTION", "ignore"))
}

pub(super) fn conda(dir: &Path, packages: &[&str]) -> Result<()> {
    shell::run(conda_create(dir)?.args(packages))
}

pub(super) fn conda_create(dir: &Path) -> Result<Command> {
    let conda = shell::find(&["micromamba", "mamba", "conda"]).context("it needs micromamba, mamba or conda")?;
    let options = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"];
    let mut create = Command::new(conda);
    create.args(options).arg(dir);
    Ok(create)
}

/// Installs Debian packages, as root or through a sudo that asks for no password.
pub(super) fn apt(packages: &[&str]) -> Result<()> {
    let apt_get = shell::find(&["apt-get"]).context("there is no apt-get")?;
    let is_root = shell::output(Command::new("id").arg("-u")).is_some_and(|id| id == "0");
    let can_install = is_root || shell::output(Command::new("sudo").args(["-n", "true"])).is_some();
    ensure!(can_install, "apt-get needs root");
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(if is_root { "env" } else { "sudo" });
        command.arg("DEBIAN_FRONTEND=noninteractive").arg(&apt_get).args(["-qq", "-o", "DPkg::Lock::Timeout=600"]);
        shell::run(command.args(arguments))
    };
    eprintln!("Installing {} with apt-get", packages.join(", "));
    // One broken source fails the update while the others are refreshed, so let the installation decide.
    if let Err(error) = apt(&["update"]) {
        eprintln!("{error:#}");
    }
    apt(&[&["install", "--yes", "--no-install-recommends"], packages].concat())
}

/// Installs Debian's `packages` unless all of `names` are on the search path.
pub(super) fn programs(names: &[&str], packages: &[&str]) -> Result<()> {
    let _lock = lock(&tools_dir().join("apt"))?;
    if names.iter().all(|name| shell::find(&[name]).is_some()) { Ok(()) } else { apt(packages) }
}
