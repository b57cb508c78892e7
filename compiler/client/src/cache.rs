//! Compiled kernels on disk, one file each, named by the request's digest.
//!
//! There is no lock to be left held by a killed process. An entry appears whole, and is checksummed together
//! with its key, so one that is torn, damaged or misnamed is a miss. Entries are code, so one that another user could
//! have written is a miss too. The least recently used go when the cache outgrows its bound.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use understudy_options::Options;

use crate::frame::{FrameTag, read_frame, write_frame};
use crate::{protocol, sys};

/// An entry is one frame, whose body is the key, the label's length in 8 bytes, the label and the object.
const ENTRY_TAG: FrameTag = *b"UNce";
const ENTRY_SUFFIX: &str = ".kernel";
const PARTIAL_SUFFIX: &str = ".partial";
const HOUR: Duration = Duration::from_secs(3600);
/// A hit updates the entry's modification time, which stands for its last use, at most this often.
const LAST_USE_RESOLUTION: Duration = HOUR;
/// A partial entry this old has lost its writer.
const ABANDONED_AFTER: Duration = HOUR;
/// Measuring the cache means listing it, so that is done about once for every so many bytes written.
const BYTES_PER_TRIM: u64 = 1 << 20;

/// All that changes an object, and nothing else.
pub(crate) struct CacheKey([u8; 32]);

impl CacheKey {
    /// `compiler` is the identity of the compiler's executable.
    pub fn new(compiler: &[u8], request: &[u8]) -> Self {
        let digest = Sha256::new().chain_update(protocol::BUILD).chain_update(Sha256::digest(compiler));
        Self(digest.chain_update(request).finalize().into())
    }

    fn file_name(&self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + ENTRY_SUFFIX
    }
}

pub struct Cache {
    dir: PathBuf,
}

/// One cached object, as the user sees it.
#[derive(Debug)]
pub struct CacheEntry {
    /// The kernel's name, which is a program's text. `None` if the entry is unusable.
    pub label: Option<String>,
    pub bytes: u64,
    /// To the hour.
    pub last_used: SystemTime,
}

impl Cache {
    /// The size past which old entries go.
    pub const MAX_BYTES: u64 = 1 << 30;

    /// `None` if no folder was chosen and the user has no home.
    pub fn new(options: &Options) -> Option<Self> {
        let root = options.cache_dir.clone().or_else(|| Some(sys::user_cache_dir()?.join("understudy")))?;
        Some(Self { dir: root.join("kernels") })
    }

    /// The folder that holds the entries. It may not exist yet.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The entries, most recently used first.
    pub fn list(&self) -> io::Result<Vec<CacheEntry>> {
        let describe = |file: CacheFile| CacheEntry {
            label: VerifiedEntry::read(&file.path).map(|entry| entry.label),
            bytes: file.bytes,
            last_used: file.last_used,
        };
        Ok(self.files(ENTRY_SUFFIX)?.into_iter().map(describe).collect())
    }

    /// Removes every entry, and nothing that we did not write. Returns how many there were.
    pub fn clear(&self) -> io::Result<usize> {
        let entries = self.files(ENTRY_SUFFIX)?;
        for entry in &entries {
            remove(&entry.path)?;
        }
        self.remove_abandoned()?;
        Ok(entries.len())
    }

    pub(crate) fn load(&self, key: &CacheKey) -> Option<Vec<u8>> {
        let entry = VerifiedEntry::read(&self.dir.join(key.file_name())).filter(|entry| entry.key == key.0)?;
        if is_older_than(entry.last_used, LAST_USE_RESOLUTION) {
            // A read-only cache still serves.
            let _ = entry.file.set_modified(SystemTime::now());
        }
        Some(entry.object)
    }

    pub(crate) fn store(&self, key: &CacheKey, label: &str, object: &[u8]) -> io::Result<()> {
        sys::create_private_dir(&self.dir)?;
        let body = [&key.0[..], &(label.len() as u64).to_le_bytes(), label.as_bytes(), object].concat();
        let path = self.dir.join(key.file_name());
        let mut entry = Vec::new();
        write_frame(&mut entry, ENTRY_TAG, &body)?;
        if sys::write_via_unnamed_file(&path, &entry).is_err() {
            let mut partial = tempfile::Builder::new().suffix(PARTIAL_SUFFIX).tempfile_in(&self.dir)?;
            partial.write_all(&entry)?;
            partial.persist(path)?;
        }
        // No process knows what the others have written, so chance decides. A key's first byte is uniformly random.
        if u64::from(key.0[0]) * (BYTES_PER_TRIM / 256) <= body.len() as u64 {
            self.trim(Self::MAX_BYTES)?;
        }
        Ok(())
    }

    /// Removes the least recently used entries, until the rest take at most `max_bytes`.
    fn trim(&self, max_bytes: u64) -> io::Result<()> {
        let mut total = 0;
        for file in self.files(ENTRY_SUFFIX)? {
            total += file.bytes;
            if total > max_bytes {
                remove(&file.path)?;
            }
        }
        self.remove_abandoned()
    }

    fn remove_abandoned(&self) -> io::Result<()> {
        for file in self.files(PARTIAL_SUFFIX)? {
            if is_older_than(file.last_used, ABANDONED_AFTER) {
                remove(&file.path)?;
            }
        }
        Ok(())
    }

    /// The files with this suffix, newest first. Other processes may remove them at any moment.
    fn files(&self, suffix: &str) -> io::Result<Vec<CacheFile>> {
        let listing = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        let mut files = Vec::new();
        for file in listing.flatten() {
            if file.file_name().to_string_lossy().ends_with(suffix)
                && let Ok(metadata) = file.metadata()
            {
                files.push(CacheFile { path: file.path(), bytes: metadata.len(), last_used: last_used(&metadata) });
            }
        }
        files.sort_by_key(|file| std::cmp::Reverse(file.last_used));
        Ok(files)
    }
}

/// A file in the cache's folder, which has not been opened.
struct CacheFile {
    path: PathBuf,
    bytes: u64,
    last_used: SystemTime,
}

/// An entry whose owner and checksum are right.
struct VerifiedEntry {
    file: File,
    last_used: SystemTime,
    key: [u8; 32],
    label: String,
    object: Vec<u8>,
}

impl VerifiedEntry {
    fn read(path: &Path) -> Option<Self> {
        // Opening a pipe would wait for ever.
        if !path.is_file() {
            return None;
        }
        let file = File::open(path).ok()?;
        let metadata = file.metadata().ok().filter(sys::is_trusted)?;
        let last_used = last_used(&metadata);
        let (_, body) = read_frame(&mut BufReader::new(&file), &[ENTRY_TAG]).ok()?;
        let (&key, rest) = body.split_first_chunk()?;
        let (&label_length, rest) = rest.split_first_chunk()?;
        let (label, object) = rest.split_at_checked(u64::from_le_bytes(label_length).try_into().ok()?)?;
        Some(Self { file, last_used, key, label: String::from_utf8_lossy(label).into(), object: object.to_vec() })
    }
}

fn last_used(metadata: &Metadata) -> SystemTime {
    metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH)
}

fn is_older_than(time: SystemTime, age: Duration) -> bool {
    time.elapsed().is_ok_and(|elapsed| elapsed > age)
}

/// Removes a file, unless another process already has.
fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn cache_with(labels: &[&str]) -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(&Options { cache_dir: Some(root.path().join("a b")), ..Options::default() }).unwrap();
        for label in labels {
            cache.store(&key(label), label, &label.as_bytes().repeat(100)).unwrap();
        }
        (root, cache)
    }

    fn key(label: &str) -> CacheKey {
        CacheKey::new(b"compiler", label.as_bytes())
    }

    fn path(cache: &Cache, label: &str) -> PathBuf {
        cache.dir.join(key(label).file_name())
    }

    #[test]
    fn an_entry_is_found_only_by_its_own_request_and_compiler() {
        let (_root, cache) = cache_with(&["a"]);
        assert_eq!(cache.load(&key("a")).unwrap(), [b'a'; 100]);
        assert_eq!(cache.load(&CacheKey::new(b"newer", b"a")), None);
        fs::copy(path(&cache, "a"), path(&cache, "b")).unwrap();
        assert_eq!(cache.load(&key("b")), None);
    }

    #[test]
    fn a_torn_or_shared_entry_is_a_miss() {
        let (_root, cache) = cache_with(&["a", "b"]);
        File::options().write(true).open(path(&cache, "a")).unwrap().set_len(150).unwrap();
        fs::set_permissions(path(&cache, "b"), fs::Permissions::from_mode(0o666)).unwrap();
        assert_eq!((cache.load(&key("a")), cache.load(&key("b"))), (None, None));
    }

    #[test]
    fn trimming_keeps_what_was_used_last() {
        let (_root, cache) = cache_with(&["a", "b", "c"]);
        for (label, hours) in [("a", 9), ("b", 8), ("c", 7)] {
            File::open(path(&cache, label)).unwrap().set_modified(SystemTime::now() - HOUR * hours).unwrap();
        }
        cache.load(&key("a")).unwrap();
        cache.trim(2 * cache.list().unwrap()[0].bytes).unwrap();
        let labels: Vec<_> = cache.list().unwrap().into_iter().map(|entry| entry.label.unwrap()).collect();
        assert_eq!(labels, ["a", "c"]);
    }

    #[test]
    fn clearing_spares_other_files() {
        let (_root, cache) = cache_with(&["a", "b"]);
        fs::write(cache.dir.join("notes.txt"), "mine").unwrap();
        assert_eq!(cache.clear().unwrap(), 2);
        assert_eq!(fs::read_dir(&cache.dir).unwrap().count(), 1);
    }
}
