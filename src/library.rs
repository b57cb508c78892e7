//! Finds the driver library, and writes it out.
//!
//! Programs ask for `libcuda.so.1` or for `libcuda.so`, so the library always comes in a folder with both names.
//! Files are replaced by rename: programs may be running from the old ones, and several commands may write at once.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use understudy_client::Cache;
use understudy_options::Options;

use crate::sys;

pub const NAME: &str = "libcuda.so.1";
const LINK_NAME: &str = "libcuda.so";

/// The library inside a release build, and a name for its content.
#[cfg(embedded)]
const EMBEDDED: Option<(&[u8], &str)> = Some((include_bytes!(env!("EMBEDDED_LIBRARY")), env!("EMBEDDED_DIGEST")));
#[cfg(not(embedded))]
const EMBEDDED: Option<(&[u8], &str)> = None;

enum Source {
    /// `install` put it beside the command, in this folder.
    Installed(PathBuf),
    /// Cargo built it, in this `deps` folder.
    Built(PathBuf),
    Embedded {
        bytes: &'static [u8],
        digest: &'static str,
    },
}

impl Source {
    fn find() -> Result<Self> {
        let mut home = env::current_exe().context("cannot find this executable")?;
        home.pop();
        match EMBEDDED {
            _ if home.join(NAME).exists() => Ok(Self::Installed(home)),
            _ if home.join("deps").join(LINK_NAME).exists() => Ok(Self::Built(home.join("deps"))),
            Some((bytes, digest)) => Ok(Self::Embedded { bytes, digest }),
            None => bail!(
                "{NAME} is not in {}, and this build does not carry it: use a release build, or `understudy install`",
                home.display()
            ),
        }
    }
}

/// A folder that holds the library under both of its names.
pub fn folder(options: &Options) -> Result<PathBuf> {
    let writing = |dir: &Path| format!("cannot write the driver library to {}", dir.display());
    match Source::find()? {
        Source::Installed(dir) => Ok(dir),
        Source::Built(deps) => {
            let dir = deps.with_file_name("driver");
            let link = |name| link(&dir.join(name), &Path::new("../deps").join(LINK_NAME));
            fs::create_dir_all(&dir)
                .and_then(|()| link(NAME))
                .and_then(|()| link(LINK_NAME))
                .with_context(|| writing(&dir))?;
            Ok(dir)
        }
        Source::Embedded { bytes, digest } => {
            let extract = |root: &Path| {
                let dir = root.join("drivers").join(digest);
                write_library(&dir, bytes).with_context(|| writing(&dir)).map(|()| dir)
            };
            // Containers often run as a user who has no home, or one that is read-only.
            let beside_cache = Cache::new(options).and_then(|cache| extract(cache.dir().parent()?).ok());
            beside_cache.map_or_else(|| extract(&sys::private_temporary_dir()?), Ok)
        }
    }
}

/// Makes `dir` a whole product: the library, and the command as its compiler.
pub fn install(dir: &Path, out: &mut impl Write) -> Result<()> {
    let library = match Source::find()? {
        Source::Installed(home) => fs::read(home.join(NAME))?,
        Source::Built(deps) => fs::read(deps.join(LINK_NAME))?,
        Source::Embedded { bytes, .. } => bytes.to_vec(),
    };
    let dir = std::path::absolute(dir)?;
    for name in [NAME, LINK_NAME] {
        let is_foreign = fs::read(dir.join(name)).is_ok_and(|present| !is_ours(&present));
        ensure!(
            !is_foreign,
            "{} is another driver, which is left alone: choose another folder",
            dir.join(name).display()
        );
    }
    let command = fs::read(env::current_exe()?)?;
    write_library(&dir, &library)
        .and_then(|()| write_executable(&dir.join("understudy"), &command))
        .with_context(|| format!("cannot install into {}", dir.display()))?;
    writeln!(out, "Installed {NAME}, {LINK_NAME} and understudy in {}", dir.display())?;
    Ok(writeln!(out, "Put that folder on LD_LIBRARY_PATH, or its {NAME} in LD_PRELOAD.")?)
}

fn is_ours(library: &[u8]) -> bool {
    const MARK: &[u8] = b"UNDERSTUDY_ENGINE";
    library.windows(MARK.len()).any(|window| window == MARK)
}

fn write_library(dir: &Path, library: &[u8]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    write_executable(&dir.join(NAME), library)?;
    link(&dir.join(LINK_NAME), Path::new(NAME))
}

fn write_executable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    replace(path, |draft| sys::create_executable(draft)?.write_all(bytes))
}

fn link(path: &Path, target: &Path) -> io::Result<()> {
    if fs::read_link(path).is_ok_and(|present| present == target) {
        return Ok(());
    }
    replace(path, |draft| sys::symlink(target, draft))
}

fn replace(path: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create)?;
    Ok(draft.persist(path)?)
}
