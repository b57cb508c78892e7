//! Finds the compiler's executable and tells one build of it from another.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::CompileError;
use crate::sys;

const NAME: &str = "understudy";

/// Linkers put the build ID in the file's first page, so that core dumps keep it.
const FIRST_PAGE_BYTES: usize = 4096;
/// A shorter build ID is too weak to tell builds apart.
const MIN_BUILD_ID_BYTES: usize = 8;

pub struct Executable {
    pub path: PathBuf,
    /// Changes whenever the code that it would emit may.
    pub identity: Vec<u8>,
}

impl Executable {
    /// Takes the user's choice, or else looks beside the file that this code was loaded from.
    pub fn find(chosen: Option<&Path>) -> Result<Self, CompileError> {
        let path = chosen.map_or_else(default_path, Path::to_owned);
        match identity(&path) {
            Ok(identity) => Ok(Self { path, identity }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(CompileError::NotFound(path)),
            Err(error) => Err(CompileError::NotStarted { path, cause: error.to_string() }),
        }
    }
}

fn default_path() -> PathBuf {
    let mut folder = sys::own_file().unwrap_or_else(|| PathBuf::from("/"));
    folder.pop();
    // Cargo leaves a fresh library one level below the executables.
    if folder.ends_with("deps") {
        folder.pop();
    }
    folder.join(NAME).with_extension(std::env::consts::EXE_EXTENSION)
}

/// The linker's build ID where there is one, since that survives copying: a restored cache then suits a fresh install.
/// Hashing the whole executable would cost more than most compiles.
fn identity(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut head = Vec::with_capacity(FIRST_PAGE_BYTES);
    (&file).take(FIRST_PAGE_BYTES as u64).read_to_end(&mut head)?;
    if let Some(id) = build_id(&head) {
        return Ok(id.to_vec());
    }
    let metadata = file.metadata()?;
    Ok(format!("{} {:?}", metadata.len(), metadata.modified()?).into_bytes())
}

/// Finds the ELF note `NT_GNU_BUILD_ID`. The ID's length stands just before the note's type and owner, and the ID after.
fn build_id(head: &[u8]) -> Option<&[u8]> {
    const TYPE_AND_OWNER: &[u8] = b"\x03\0\0\0GNU\0";
    let at = head.windows(TYPE_AND_OWNER.len()).position(|window| window == TYPE_AND_OWNER)?;
    let length = u32::from_le_bytes(*head[..at].last_chunk()?) as usize;
    head[at + TYPE_AND_OWNER.len()..].get(..length).filter(|id| id.len() >= MIN_BUILD_ID_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_build_id_is_read_from_its_note() {
        assert_eq!(build_id(b"\x7fELF\x04\0\0\0\x08\0\0\0\x03\0\0\0GNU\0abcdefghij"), Some(&b"abcdefgh"[..]));
        assert_eq!(build_id(b"\x7fELF\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0abcdefghij"), None);
    }

    #[test]
    fn the_search_starts_from_the_file_that_holds_this_code() {
        let test = std::env::current_exe().unwrap();
        assert_eq!(default_path(), test.ancestors().nth(2).unwrap().join(NAME));
    }
}
