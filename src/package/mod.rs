//! `inspect` for a wheel or a folder: will this run?
//!
//! A package may have tens of thousands of kernels, so each file gets one line and a few reasons, and then the whole
//! gets a verdict. Every kernel is checked.

mod census;
mod files;
mod signs;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use understudy_options::message::Escaped;

use crate::counted;
use crate::kernels::Selection;
use census::Census;
use files::Kind;
pub use files::is_package;
use signs::Sign;

/// For each file. `inspect` on the file itself gives them all.
const REASONS_SHOWN: usize = 3;

const REBUILD: &str = "Machine code is never translated: build it from source under `understudy run`, or with \
                       `-gencode arch=compute_80,code=compute_80`";

#[derive(Default)]
struct Survey {
    total: Census,
    /// Each with the first file that shows it.
    signs: BTreeMap<Sign, PathBuf>,
    has_cuda_sources: bool,
    has_windows_libraries: bool,
}

pub fn inspect(selection: &Selection, out: &mut impl Write) -> Result<()> {
    let mut survey = Survey::default();
    files::walk(&selection.file, &mut |name, file| {
        let census = match file {
            Ok((kind, content)) => survey.read(name, kind, content, selection),
            Err(error) => Census::of_failure(&error),
        };
        list(name, &census, out)?;
        survey.total += census;
        Ok(())
    })?;
    survey.list_signs(out)?;
    if let (Some(text), true) = (&selection.kernel, survey.total.is_empty()) {
        bail!("no kernel in {} has `{}` in its name", Escaped(selection.file.display()), Escaped(text));
    }
    survey.conclude(&selection.file, out)
}

fn list(name: &Path, census: &Census, out: &mut impl Write) -> Result<()> {
    let word = match census.good {
        _ if census.is_empty() => return Ok(()),
        _ if census.is_sound() => "ok",
        0 => "error",
        _ => "partly",
    };
    writeln!(out, "{word:8} {}: {census}", Escaped(name.display()))?;
    for line in census.reasons.iter().take(REASONS_SHOWN).flat_map(|reason| reason.lines()) {
        writeln!(out, "           {}", Escaped(line))?;
    }
    if census.reasons.len() > REASONS_SHOWN {
        writeln!(out, "           and {} more", census.reasons.len() - REASONS_SHOWN)?;
    }
    Ok(())
}

impl Survey {
    fn read(&mut self, name: &Path, kind: Kind, content: &[u8], selection: &Selection) -> Census {
        self.has_cuda_sources |= kind == Kind::CudaSource;
        self.has_windows_libraries |= kind == Kind::WindowsLibrary;
        for sign in signs::find(kind, content) {
            self.signs.entry(sign).or_insert_with(|| name.to_owned());
        }
        if kind == Kind::Binary { Census::of_file(content, selection) } else { Census::default() }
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
        let (name, total) = (Escaped(package.display()), &self.total);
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
        let mut verdict = match (total.good, total.is_sound()) {
            (0, true) => "This should run: it has no ready-made kernel".to_owned(),
            (_, true) => format!("This will run: {total}"),
            (0, false) if total.bad + total.unreadable == 0 => format!("Its own kernels will not run: it has {total}"),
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
        ensure!(total.bad == 0, "{} cannot run", counted(total.bad, "kernel"));
        Ok(())
    }
}
