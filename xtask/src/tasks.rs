//! What the tasks do once their tools are there.

use anyhow::Result;

use crate::install::{self, Llvm};
use crate::shell;

/// Installs all that the tests need.
pub fn setup() -> Result<Llvm> {
    install::nvcc()?;
    install::older_runtimes()?;
    Llvm::ensure()
}

pub fn test() -> Result<()> {
    let llvm = setup()?;
    for check in [
        "fmt --all --check",
        "clippy --locked --workspace --all-targets -- -D warnings",
        "test --locked --workspace --no-fail-fast",
    ] {
        eprintln!("Running cargo {check}");
        shell::run(llvm.cargo().args(check.split(' ')))?;
    }
    Ok(())
}
