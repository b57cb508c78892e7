//! Runs the programs in `xtask/tools`, a workspace of their own that is built only when one of them is needed.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use understudy_testkit::repository;

use crate::{install, shell};

pub fn manifest() -> PathBuf {
    repository().join("xtask/tools/Cargo.toml")
}

/// `cargo SUBCOMMAND` in the tools' workspace.
fn cargo(subcommand: &str) -> Command {
    let mut cargo = shell::cargo();
    cargo.arg(subcommand).arg("--manifest-path").arg(manifest());
    cargo.env("CARGO_TARGET_DIR", shell::target_dir().join("tools"));
    cargo
}

fn run(package: &str) -> Command {
    let mut cargo = cargo("run");
    cargo.args(["--quiet", "--locked", "--package", package, "--"]);
    cargo
}

pub fn generate() -> Result<()> {
    install::libclang()?;
    shell::run(run("xtask_generate").arg(install::driver_headers()?).arg(repository()))
}

pub fn structure() -> Result<()> {
    eprintln!("Checking the crates' imports and type names");
    let status = run("xtask_structure").arg(repository()).status()?;
    ensure!(status.success(), "the check of the crates' structure failed");
    Ok(())
}

/// Formats, lints and tests the tools themselves.
pub fn check() -> Result<()> {
    install::libclang()?;
    eprintln!("Checking xtask/tools");
    shell::run(cargo("fmt").args(["--all", "--check"]))?;
    shell::run(cargo("clippy").args(["--locked", "--all-targets", "--", "-D", "warnings"]))?;
    shell::run(cargo("test").arg("--locked"))
}
