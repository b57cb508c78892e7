//! `run --require-gpu-use`: a program that succeeds without running a kernel, or despite a refused one, has failed.
//!
//! The verdict comes after the program's end, so here the command stays, as the program's parent.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempPath;
use understudy_options::launch_counter;
use understudy_options::message::{Escaped, say};

use crate::words::counted;

/// A test runner may have swallowed the driver's own messages, so this many are repeated.
const REASONS_SHOWN: usize = 10;

/// A variable that lists files, with one more.
pub fn add_to_list(variable: &'static str, file: &Path) -> Result<(&'static str, OsString)> {
    let outer = env::var_os(variable).filter(|list| !list.is_empty());
    let files = outer.iter().flat_map(env::split_paths).chain([file.to_path_buf()]);
    Ok((variable, env::join_paths(files).context("the temporary folder has an unusable name")?))
}

/// The file in which the program and its children count.
pub struct LaunchCounterFile(TempPath);

impl LaunchCounterFile {
    pub fn new() -> Result<Self> {
        let file = tempfile::Builder::new().prefix("understudy-launches-").tempfile();
        let file = file.and_then(|mut file| file.write_all(&launch_counter::EMPTY).map(|()| file));
        Ok(Self(file.context("cannot create a file to count kernels in; set TMPDIR")?.into_temp_path()))
    }

    /// The variable that has the driver count here, as well as for any enclosing `run`.
    pub fn variable(&self) -> Result<(&'static str, OsString)> {
        add_to_list(launch_counter::VARIABLE, &self.0)
    }

    /// Prints the counts, and says whether they are good.
    pub fn judge(self) -> Result<bool> {
        let content = fs::read(&self.0).ok();
        let (launches, refusals) = content.as_deref().and_then(launch_counter::read).with_context(|| {
            format!("cannot count kernels: the program removed or damaged {}", Escaped(self.0.display()))
        })?;
        let reasons = BTreeSet::from_iter(&refusals);
        let mut text = format!("{} launched, {} refused", counted(launches as usize, "kernel"), refusals.len());
        if !refusals.is_empty() {
            text += ": --require-gpu-use allows no refusal";
        } else if launches == 0 {
            text += ": --require-gpu-use wants at least one. Were the GPU tests skipped, or run on the CPU instead?";
        }
        for reason in reasons.iter().take(REASONS_SHOWN) {
            text += &format!("\n  {}", reason.replace('\n', "\n  "));
        }
        if reasons.len() > REASONS_SHOWN {
            text += &format!("\n  and {}", counted(reasons.len() - REASONS_SHOWN, "more reason"));
        }
        say(text);
        Ok(launches > 0 && refusals.is_empty())
    }
}
