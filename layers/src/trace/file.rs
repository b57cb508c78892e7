//! A JSON array that many processes add to, and that stays whole when any of them is killed.
//!
//! Each process reserves room at the end of the file, filled with blanks, and writes its records over them through a
//! mapping. So a record costs no system call, it is in the file at once, and the closing bracket is already there:
//!
//! ```text
//! [{a1},{a2}          ,{b1}               ]
//!  \-- room of A ----/\-- room of B ----/
//! ```

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use crate::sys::{self, FileMapping, LockMode};

/// The byte on which every process that writes to the file holds a shared lock.
const IN_USE: u64 = 0;
/// The byte on which a process holds an exclusive lock while it changes the file's length.
const RESIZING: u64 = 1;

pub const EMPTY: &[u8] = b"[]\n";
const TAIL: &[u8] = b"\n]\n";

/// A process's first room is small, since it may make few calls, and each is twice the last. The largest still
/// fits the processor's cache.
const FIRST_ROOM: u64 = 16 << 10;
const LARGEST_ROOM: u64 = 256 << 10;

pub struct TraceFile {
    file: File,
    mapping: Option<FileMapping>,
    /// What is left of this process's room.
    room: Range<u64>,
    /// The size of the next room, or zero once the file has been trimmed.
    next_room: u64,
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Leaves only `content` in the file, unless a process is tracing into it.
pub fn start_afresh(path: &Path, content: &[u8]) -> io::Result<()> {
    let file = open(path)?;
    if sys::lock_byte(&file, IN_USE, LockMode::TryExclusive) {
        file.set_len(0)?;
        sys::write_at(&file, 0, content)?;
    }
    Ok(())
}

/// Keeps [`start_afresh`] from emptying the file while this process lives.
pub fn mark_in_use(file: &File) {
    sys::lock_byte(file, IN_USE, LockMode::Shared);
}

impl TraceFile {
    /// Adds `first`, which like every record starts with a comma. Its first `signature_bytes` are the same in every
    /// process, and a file that starts differently is not a trace and is left alone.
    pub fn open(path: &Path, first: &[u8], signature_bytes: usize) -> io::Result<Self> {
        let mut this = Self { file: open(path)?, mapping: None, room: 0..0, next_room: FIRST_ROOM };
        mark_in_use(&this.file);
        let opening = [b"[", &first[1..]].concat();
        let was_empty = this.resizing(|this, length| {
            let start = sys::read_at(&this.file, 0..length.min(signature_bytes as u64))?;
            if start.is_empty() || start == EMPTY {
                sys::write_at(&this.file, 0, &[&opening, TAIL].concat())?;
                Ok(true)
            } else if start == opening[..signature_bytes] {
                Ok(false)
            } else {
                Err(io::Error::other("it holds something else than a trace"))
            }
        })?;
        if !was_empty {
            this.append(first)?;
        }
        Ok(this)
    }

    /// Returns where the record is.
    #[inline]
    pub fn append(&mut self, record: &[u8]) -> io::Result<Range<u64>> {
        self.make_room(record.len() as u64)?;
        let start = self.room.start;
        self.write(start, record)?;
        self.room.start += record.len() as u64;
        Ok(start..self.room.start)
    }

    /// Whether the record that ends there can be made longer by `bytes`.
    #[inline]
    pub fn can_extend(&self, end: u64, bytes: usize) -> bool {
        end == self.room.start && end + bytes as u64 <= self.room.end
    }

    /// Writes over the last `old` bytes, with at least as many, for which [`Self::can_extend`] has found room.
    #[inline]
    pub fn rewrite_end(&mut self, old: usize, new: &[u8]) -> io::Result<()> {
        self.room.start -= old as u64;
        self.append(new).map(drop)
    }

    pub fn erase(&mut self, record: Range<u64>) -> io::Result<()> {
        self.write(record.start, &vec![b' '; (record.end - record.start) as usize])
    }

    /// Takes room ahead of need, unless the file has been trimmed.
    #[inline]
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        if self.next_room == 0 { Ok(()) } else { self.make_room(bytes) }
    }

    #[inline]
    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let has_room = self.room.end - self.room.start >= bytes;
        if has_room { Ok(()) } else { self.resizing(|this, length| this.take_room(length, bytes)) }
    }

    /// Gives back the room that was not used. Records may still follow, and get no more than they need.
    pub fn trim(&mut self) -> io::Result<()> {
        self.next_room = 0;
        self.resizing(|this, length| {
            if !this.room.is_empty() && this.room.end + TAIL.len() as u64 == length {
                this.write(this.room.start, TAIL)?;
                this.room.end = this.room.start;
                this.file.set_len(this.room.end + TAIL.len() as u64)?;
            }
            Ok(())
        })
    }

    #[inline]
    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let is_written = self.mapping.as_mut().is_some_and(|mapping| mapping.write(offset, bytes));
        if is_written { Ok(()) } else { sys::write_at(&self.file, offset, bytes) }
    }

    /// Gives `body` the file's length, which no other process changes meanwhile.
    #[cold]
    fn resizing<T>(&mut self, body: impl FnOnce(&mut Self, u64) -> io::Result<T>) -> io::Result<T> {
        sys::lock_byte(&self.file, RESIZING, LockMode::Exclusive);
        let outcome = self.file.metadata().and_then(|metadata| body(self, metadata.len()));
        sys::lock_byte(&self.file, RESIZING, LockMode::Unlocked);
        outcome
    }

    /// Blanks after the closing bracket do no harm, so they are written first, and then the bracket moves past them.
    fn take_room(&mut self, length: u64, needed: u64) -> io::Result<()> {
        static BLANKS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b' '; LARGEST_ROOM as usize + TAIL.len()]);
        let tail = self.find_tail(length)?;
        // If no other process has taken room since, what is left of ours joins the new room.
        let start = if tail == self.room.end { self.room.start } else { tail };
        let end = (tail + self.next_room.max(needed)).max(length);
        let new_length = end + TAIL.len() as u64;
        for offset in (length..new_length).step_by(BLANKS.len()) {
            sys::write_at(&self.file, offset, &BLANKS[..BLANKS.len().min((new_length - offset) as usize)])?;
        }
        self.mapping = None;
        self.mapping = FileMapping::new(&self.file, start..new_length);
        self.write(tail, &BLANKS[..TAIL.len()])?;
        self.write(end, TAIL)?;
        self.room = start..end;
        self.next_room = (2 * self.next_room).min(LARGEST_ROOM);
        Ok(())
    }

    /// A process that was killed while it took room may have left blanks after the tail, or no tail.
    fn find_tail(&self, length: u64) -> io::Result<u64> {
        let mut end = length;
        while end > 0 {
            let start = end.saturating_sub(sys::SMALL_PAGE as u64);
            let Some(last) = sys::read_at(&self.file, start..end)?.iter().rposition(|&byte| byte != b' ') else {
                end = start;
                continue;
            };
            let end = start + last as u64 + 1;
            let tail = end.saturating_sub(TAIL.len() as u64);
            return Ok(if sys::read_at(&self.file, tail..end)? == TAIL { tail } else { length });
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn content(path: &Path) -> String {
        std::fs::read_to_string(path).unwrap().split_whitespace().collect()
    }

    #[test]
    fn writers_alternate_and_the_array_is_always_closed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [mut one, mut two] = [b",11", b",12"].map(|first| TraceFile::open(file.path(), first, 2).unwrap());
        let long = format!(",{}", "3".repeat(FIRST_ROOM as usize));
        let first = one.append(b",4").unwrap();
        let last = one.append(b",5").unwrap();
        assert!(one.can_extend(last.end, 2) && !one.can_extend(first.end, 2));
        one.rewrite_end(1, b"67").unwrap();
        two.append(long.as_bytes()).unwrap();
        one.erase(first).unwrap();
        assert_eq!(content(file.path()), format!("[11,12,67{long}]"));

        two.trim().unwrap();
        assert!(std::fs::read(file.path()).unwrap().ends_with(b"3\n]\n"));
        two.append(b",6").unwrap();
        assert!(content(file.path()).ends_with("3,6]"));
    }

    #[test]
    fn room_that_a_killed_process_began_to_take_is_used() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), format!("[11\n]\n{}", " ".repeat(50_000))).unwrap();
        TraceFile::open(file.path(), b",12", 2).unwrap();
        assert_eq!(content(file.path()), "[11,12]");
    }
}
