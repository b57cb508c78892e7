//! Walks the files of a wheel or a folder, and reads only those that may matter.
//!
//! Libraries reach gigabytes, of which the device code is a part. So a file is mapped and not read, and a large member
//! of a wheel is unpacked into a nameless temporary file first. No member's name is ever used as a path.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use understudy_options::message::Escaped;
use zip::ZipArchive;

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// Enough of a file's start to tell its kind.
const HEAD_BYTES: u64 = 8;
/// A member of a wheel that is larger than this is not unpacked into memory.
const MAX_BYTES_IN_MEMORY: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// A program, library, object, archive, fatbin, cubin or PTX.
    Binary,
    Python,
    CudaSource,
    /// One that cannot run here.
    WindowsLibrary,
}

impl FileKind {
    fn of(name: &Path, head: &[u8]) -> Option<Self> {
        // A 64-bit, little-endian ELF file, an archive and a fatbin.
        let magics: [&[u8]; 3] = [b"\x7fELF\x02\x01", b"!<arch>\n", b"\x50\xed\x55\xba"];
        match name.extension().and_then(|extension| extension.to_str()) {
            _ if magics.iter().any(|magic| head.starts_with(magic)) => Some(Self::Binary),
            Some("dll" | "exe" | "pyd") if cfg!(windows) && head.starts_with(b"MZ") => Some(Self::Binary),
            Some("ptx") => Some(Self::Binary),
            Some("py") => Some(Self::Python),
            Some("cu") => Some(Self::CudaSource),
            Some("dll" | "pyd") => Some(Self::WindowsLibrary),
            _ => None,
        }
    }
}

/// Gets each file's name in the package, and its kind and content or the reason why it cannot be read.
pub type Visitor<'a> = dyn FnMut(&Path, Result<(FileKind, &[u8])>) -> Result<()> + 'a;

pub fn is_package(path: &Path) -> bool {
    // The root is what `$DIR/` gives when the variable is empty, and is nobody's package.
    let is_folder = path.is_dir() && path.canonicalize().is_ok_and(|path| path.parent().is_some());
    let is_zip = || File::open(path).and_then(|mut file| head(&mut file)).is_ok_and(|head| head.starts_with(ZIP_MAGIC));
    is_folder || (path.is_file() && (is_wheel(path) || is_zip()))
}

fn is_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "whl")
}

pub fn walk(package: &Path, visit: &mut Visitor) -> Result<()> {
    if package.is_dir() {
        return walk_folder(package, visit);
    }
    let wheel = open_wheel(package).with_context(|| format!("cannot read {}", Escaped(package.display())))?;
    walk_wheel(wheel, Path::new(""), visit)
}

/// Links to folders are not followed, and a file with several names is visited once.
fn walk_folder(root: &Path, visit: &mut Visitor) -> Result<()> {
    let mut pending = vec![root.to_owned()];
    let mut seen = BTreeSet::new();
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(root).unwrap_or(&path);
        if path == root || (path.is_dir() && !path.is_symlink()) {
            match children(&path) {
                Ok(children) => pending.extend(children.into_iter().rev()),
                Err(error) => visit(&path, Err(error.into()))?,
            }
        } else if !path.is_file() || !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        } else if is_wheel(&path) {
            match open_wheel(&path) {
                Ok(wheel) => walk_wheel(wheel, name, visit)?,
                Err(error) => visit(name, Err(error))?,
            }
        } else {
            deliver(name, read_file(&path), visit)?;
        }
    }
    Ok(())
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

type Wheel = ZipArchive<BufReader<File>>;

fn open_wheel(path: &Path) -> Result<Wheel> {
    ZipArchive::new(BufReader::new(File::open(path)?)).context("it is not a well-formed wheel")
}

fn walk_wheel(mut wheel: Wheel, prefix: &Path, visit: &mut Visitor) -> Result<()> {
    for index in 0..wheel.len() {
        let name = prefix.join(wheel.name_for_index(index).unwrap_or_default());
        deliver(&name, read_member(&mut wheel, index, &name), visit)?;
    }
    Ok(())
}

type Content = Box<dyn AsRef<[u8]>>;

fn deliver(name: &Path, found: Result<Option<(FileKind, Content)>>, visit: &mut Visitor) -> Result<()> {
    match found {
        Ok(None) => Ok(()),
        Ok(Some((kind, content))) => visit(name, Ok((kind, (*content).as_ref()))),
        Err(error) => visit(name, Err(error)),
    }
}

fn head(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

fn read_file(path: &Path) -> Result<Option<(FileKind, Content)>> {
    let mut file = File::open(path)?;
    let Some(kind) = FileKind::of(path, &head(&mut file)?) else { return Ok(None) };
    Ok(Some((kind, map(&file)?)))
}

fn read_member(wheel: &mut Wheel, index: usize, name: &Path) -> Result<Option<(FileKind, Content)>> {
    let mut member = wheel.by_index(index)?;
    let size = member.size();
    let mut start = head(&mut member)?;
    let kind = match FileKind::of(name, &start) {
        None => return Ok(None),
        // That it is there says all.
        Some(kind @ (FileKind::CudaSource | FileKind::WindowsLibrary)) => return Ok(Some((kind, Box::new(start)))),
        Some(kind) => kind,
    };
    // One byte more than is declared shows a member that lies about its size.
    let mut rest = member.take(size.saturating_sub(HEAD_BYTES) + 1);
    let content: Content = if size <= MAX_BYTES_IN_MEMORY {
        rest.read_to_end(&mut start)?;
        Box::new(start)
    } else {
        let unpack = |file| {
            let mut file = io::BufWriter::with_capacity(1 << 20, file);
            file.write_all(&start)?;
            io::copy(&mut rest, &mut file)?;
            map(&file.into_inner()?)
        };
        tempfile::tempfile().and_then(unpack).context("cannot unpack it into the temporary folder")?
    };
    ensure!((*content).as_ref().len() as u64 == size, "its size is not the one that the wheel declares");
    Ok(Some((kind, content)))
}

fn map(file: &File) -> io::Result<Content> {
    // SAFETY: we never write to a mapped file. As for a linker, it is for the user not to change inputs meanwhile.
    Ok(Box::new(unsafe { Mmap::map(file) }?))
}
