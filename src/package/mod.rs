//! `inspect` for a wheel or a folder: will this run?
//!
//! A package may have tens of thousands of kernels, so each file gets one line and a few reasons, and then the whole
//! gets a verdict. Every kernel is checked.

mod counts;
mod files;
mod signs;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use understudy_options::message::Escaped;

use crate::kernels::Selection;
use crate::words::counted;
use counts::KernelCounts;
use files::FileKind;
pub use files::is_package;
use signs::Sign;

/// For each file. `inspect` on the file itself gives them all.
const REASONS_SHOWN: usize = 3;

const REBUILD: &str = "Machine code is never translated: build it from source under `understudy run`, or with \
                       `-gencode arch=compute_80,code=compute_80`";

#[derive(Default)]
struct PackageSummary {
    total: KernelCounts,
    /// Each with the first file that shows it.
    signs: BTreeMap<Sign, PathBuf>,
    has_cuda_sources: bool,
    has_windows_libraries: bool,
}

pub fn inspect(selection: &Selection, out: &mut impl Write) -> Result<()> {
    let mut summary = PackageSummary::default();
    files::walk(&selection.file, &mut |name, file| {
        let counts = match file {
            Ok((kind, content)) => summary.read(name, kind, content, selection),
            Err(error) => KernelCounts::of_failure(&error),
        };
        list(name, &counts, out)?;
        summary.total += counts;
        Ok(())
    })?;
    summary.list_signs(out)?;
    if let Some(text) = &selection.kernel
        && summary.total.is_empty()
    {
        bail!("no kernel in {} has `{}` in its name", Escaped(selection.file.display()), Escaped(text));
    }
    summary.conclude(&selection.file, out)
}

fn list(name: &Path, counts: &KernelCounts, out: &mut impl Write) -> Result<()> {
    let word = match counts.runnable {
        _ if counts.is_empty() => return Ok(()),
        _ if counts.has_no_problem() => "ok",
        0 => "error",
        _ => "partly",
    };
    writeln!(out, "{word:8} {}: {counts}", Escaped(name.display()))?;
    for line in counts.reasons.iter().take(REASONS_SHOWN).flat_map(|reason| reason.lines()) {
        writeln!(out, "           {}", Escaped(line))?;
    }
    if counts.reasons.len() > REASONS_SHOWN {
        writeln!(out, "           and {} more", counts.reasons.len() - REASONS_SHOWN)?;
    }
    Ok(())
}

impl PackageSummary {
    fn read(&mut self, name: &Path, kind: FileKind, content: &[u8], selection: &Selection) -> KernelCounts {
        self.has_cuda_sources |= kind == FileKind::CudaSource;
        self.has_windows_libraries |= kind == FileKind::WindowsLibrary;
        for sign in signs::find(kind, content) {
            self.signs.entry(sign).or_insert_with(|| name.to_owned());
        }
        if kind == FileKind::Binary { KernelCounts::of_file(content, selection) } else { KernelCounts::default() }
    }

    fn list_signs(&self, out: &mut impl Write) -> Result<()> {
        for (sign, file) in &self.signs {
            let text = match sign {
                Sign::Compiles(means) => format!("compiles kernels at run time, with {means}"),
                Sign::HoldsText => "holds PTX as text, which it loads at run time".to_owned(),
                Sign::Calls(library) => format!("calls {library}, a closed library in which calls may fail"),
            };
            writeln!(out, "note     {}: {text}", Escaped(file.display()))?;
        }
        Ok(())
    }

    fn conclude(&self, package: &Path, out: &mut impl Write) -> Result<()> {
        let name = Escaped(package.display());
        let total = &self.total;
        let calls_closed = self.signs.keys().any(|sign| matches!(sign, Sign::Calls(_)));
        let makes_kernels = self.signs.keys().any(|sign| !matches!(sign, Sign::Calls(_)));
        if total.is_empty() && !makes_kernels {
            ensure!(!self.has_windows_libraries, "{name} holds no kernel for Linux; Windows libraries are not read");
            ensure!(
                !self.has_cuda_sources,
                "{name} holds no kernel, only CUDA source: build it under `understudy run`"
            );
            ensure!(!calls_closed, "{name} holds no kernel, and leaves its work to NVIDIA's closed libraries");
            bail!("{name} holds no kernel, and shows no sign of compiling any");
        }
        let mut verdict = match (total.runnable, total.has_no_problem()) {
            (0, true) => "This should run: it has no ready-made kernel".to_owned(),
            (_, true) => format!("This will run: {total}"),
            (0, false) if total.refused + total.unreadable == 0 => {
                format!("Its own kernels will not run: it has {total}")
            }
            (0, false) => format!("Its own kernels will not run: {total}"),
            (_, false) => format!("This will run in part: {total}"),
        };
        if total.without_ptx > 0 {
            verdict += &format!(".\n{REBUILD}");
        }
        if makes_kernels {
            verdict += ".\nThe kernels that it makes at run time reach the driver as PTX, and can be judged only then: \
                        use `understudy run --require-gpu-use`";
        }
        if calls_closed {
            verdict += ".\nWhat it leaves to NVIDIA's closed libraries may fail";
        }
        writeln!(out, "{verdict}.")?;
        ensure!(total.without_ptx == 0, "{name} has no PTX in {}", counted(total.without_ptx, "module"));
        ensure!(total.unreadable == 0, "{} cannot be read", counted(total.unreadable, "part"));
        ensure!(total.refused == 0, "{} cannot run", counted(total.refused, "kernel"));
        Ok(())
    }
}
