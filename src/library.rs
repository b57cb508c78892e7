//! Finds the libraries that come with the command, and writes them out.
//!
//! They always come in one folder, whose files [`sys::files`] lists. Files are replaced by rename: programs may be
//! running from the old ones, and several commands may write at once.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use understudy_client::Cache;
use understudy_options::message::say;
use understudy_options::{Backend, Options};

use crate::sys;
pub use crate::sys::files::DRIVER;
use crate::sys::files::{self, ALL, COMMAND, link};

pub struct Library {
    pub name: &'static str,
    /// What a linker looks for.
    pub link_name: Option<&'static str>,
    /// What cargo calls it.
    pub built_name: &'static str,
    /// Its content, in a release build.
    pub embedded: &'static [u8],
}

impl Library {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.link_name)
    }
}

macro_rules! library {
    ($name:literal, $link_name:expr, $built_name:literal) => {
        Library {
            name: $name,
            link_name: $link_name,
            built_name: $built_name,
            #[cfg(embedded)]
            embedded: include_bytes!(concat!(env!("EMBEDDED_DIR"), "/", $built_name)),
            #[cfg(not(embedded))]
            embedded: &[],
        }
    };
}

pub(crate) use library;

/// A name for the embedded libraries' content.
const EMBEDDED_DIGEST: Option<&str> = if cfg!(embedded) { option_env!("EMBEDDED_DIGEST") } else { None };

enum Source {
    /// `install` put them beside the command, in this folder.
    Installed(PathBuf),
    /// Cargo built them, in this `deps` folder.
    Built(PathBuf),
    Embedded {
        digest: &'static str,
    },
}

impl Source {
    fn find() -> Result<Self> {
        let mut own_dir = env::current_exe().context("cannot find this executable")?;
        own_dir.pop();
        match EMBEDDED_DIGEST {
            _ if own_dir.join(DRIVER.name).exists() => Ok(Self::Installed(own_dir)),
            _ if own_dir.join("deps").join(DRIVER.built_name).exists() => Ok(Self::Built(own_dir.join("deps"))),
            Some(digest) => Ok(Self::Embedded { digest }),
            None => bail!(
                "{} is not in {}, and this build does not carry it: use a release build, or `understudy install`",
                DRIVER.name,
                own_dir.display()
            ),
        }
    }

    /// Writes the libraries into `dir`, with `nvidia-smi` as a link to `command`, but nothing under the `kept` names.
    fn copy_to(&self, dir: &Path, command: &Path, kept: &[&str]) -> io::Result<()> {
        let is_absent = |name: &&str| matches!(self, Self::Installed(own_dir) if !own_dir.join(name).exists());
        let absent = ALL.iter().map(|library| library.name).filter(is_absent);
        let left_out: Vec<&str> = kept.iter().copied().chain(absent).collect();
        fill(dir, command, &left_out, |library, path| match self {
            Self::Installed(own_dir) => write_executable(path, &fs::read(own_dir.join(library.name))?),
            Self::Built(deps) => write_executable(path, &fs::read(deps.join(library.built_name))?),
            Self::Embedded { .. } => write_executable(path, library.embedded),
        })
    }
}

/// Where we keep what is not a compiled kernel.
pub fn cache_root(options: &Options) -> Option<PathBuf> {
    Some(Cache::new(options)?.dir().parent()?.to_owned())
}

/// A folder that holds what the back end needs. In front of NVIDIA's driver that is our driver alone, since all else
/// would hide something of NVIDIA's.
pub fn folder(options: &Options) -> Result<PathBuf> {
    let all_libraries = folder_of_all_libraries(options)?;
    if options.backend != Backend::Nvidia {
        return Ok(all_libraries);
    }
    let mut digest = DefaultHasher::new();
    all_libraries.hash(&mut digest);
    lasting_folder(options, &format!("alone-{:016x}", digest.finish()), |dir| {
        fs::create_dir_all(dir)?;
        for name in DRIVER.names() {
            link(&dir.join(name), &all_libraries.join(DRIVER.name))?;
        }
        Ok(())
    })
}

fn cannot_write(dir: &Path) -> String {
    format!("cannot write the driver library to {}", dir.display())
}

/// Has `write` fill the folder `name`, beside the cache if it can.
fn lasting_folder(options: &Options, name: &str, write: impl Fn(&Path) -> io::Result<()>) -> Result<PathBuf> {
    let under = |root: &Path| {
        let dir = root.join("drivers").join(name);
        write(&dir).with_context(|| cannot_write(&dir)).map(|()| dir)
    };
    // Containers often run as a user who has no home, or one that is read-only.
    let beside_cache = cache_root(options).and_then(|root| under(&root).ok());
    beside_cache.map_or_else(|| under(&sys::private_temporary_dir()?), Ok)
}

/// A folder that holds every library under each of its names.
fn folder_of_all_libraries(options: &Options) -> Result<PathBuf> {
    let command = env::current_exe()?;
    match Source::find()? {
        Source::Installed(dir) => Ok(dir),
        Source::Built(deps) => {
            let dir = deps.with_file_name("driver");
            let place = |library: &Library, path: &Path| link(path, &Path::new("../deps").join(library.built_name));
            fill(&dir, &command, &[], place).with_context(|| cannot_write(&dir))?;
            Ok(dir)
        }
        source @ Source::Embedded { digest } => {
            lasting_folder(options, digest, |dir| source.copy_to(dir, &command, &[]))
        }
    }
}

/// Makes `dir` a whole product: the libraries, and the command as their compiler and as `nvidia-smi`.
pub fn install(dir: &Path, out: &mut impl Write) -> Result<()> {
    let source = Source::find()?;
    let dir = std::path::absolute(dir)?;
    let is_foreign = |name: &&str| fs::read(dir.join(name)).is_ok_and(|present| !is_ours(&present));
    if let Some(name) = DRIVER.names().find(is_foreign) {
        bail!("{} is another driver, and is left alone: choose another folder", dir.join(name).display());
    }
    let kept: Vec<&str> = files::OF_OTHERS.iter().copied().filter(is_foreign).collect();
    for name in &kept {
        say(format_args!("{} is not Understudy's, and is left alone", dir.join(name).display()));
    }
    let command = fs::read(env::current_exe()?)?;
    source
        .copy_to(&dir, Path::new(COMMAND), &kept)
        .and_then(|()| write_executable(&dir.join(COMMAND), &command))
        .with_context(|| format!("cannot install into {}", dir.display()))?;
    Ok(files::advise(&dir, out)?)
}

fn is_ours(file: &[u8]) -> bool {
    memchr::memmem::find(file, b"UNDERSTUDY_ENGINE").is_some()
}

/// Has `place` put each library into `dir`, and adds the links and what else belongs there, but for the names left out.
fn fill(
    dir: &Path,
    command: &Path,
    left_out: &[&str],
    place: impl Fn(&Library, &Path) -> io::Result<()>,
) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for library in ALL.into_iter().filter(|library| !left_out.contains(&library.name)) {
        place(library, &dir.join(library.name))?;
        if let Some(name) = library.link_name
            && !left_out.contains(&name)
        {
            link(&dir.join(name), Path::new(library.name))?;
        }
    }
    files::add_extras(dir, command, left_out)
}

pub fn write_executable(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    replace(path, |draft| sys::create_executable(draft)?.write_all(bytes))
}

pub fn replace(path: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), create)?;
    Ok(draft.persist(path)?)
}
