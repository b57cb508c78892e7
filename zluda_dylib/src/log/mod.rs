//! The driver's log of failed calls and their causes: `cuLogs*`, and the variable `CUDA_LOG_FILE`.

mod calls;

use std::collections::VecDeque;
use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_options::message::Escaped;
use zluda_api::handle::{HandleKind, HandleTable};
use zluda_api::{Error, Result, require};

use crate::user_data::UserData;

/// With [`MAX_LINE_BYTES`], this makes the 25,600 bytes that the API promises to be enough for a dump.
const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 255;

#[derive(Clone, Copy)]
struct Listener {
    handle: usize,
    callback: unsafe extern "system" fn(*mut c_void, CUlogLevel, *mut c_char, usize),
    data: UserData,
}

struct Log {
    lines: VecDeque<String>,
    /// How many lines there have ever been. An iterator is such a count.
    count: CUlogIterator,
    listeners: Vec<Listener>,
}

static LOG: Mutex<Log> = Mutex::new(Log { lines: VecDeque::new(), count: 0, listeners: Vec::new() });
static LISTENERS: HandleTable<Listener> = HandleTable::new(HandleKind::LogCallback as u8);

type Sink = Mutex<Box<dyn Write + Send>>;

static FILE: LazyLock<Option<Sink>> = LazyLock::new(|| {
    let name = std::env::var_os("CUDA_LOG_FILE")?;
    Some(Mutex::new(match name.to_str() {
        Some("stdout") => Box::new(std::io::stdout()) as Box<dyn Write + Send>,
        Some("stderr") => Box::new(std::io::stderr()),
        _ => Box::new(File::options().create(true).append(true).open(name).ok()?),
    }))
});

/// Adds a line for a call that failed.
pub fn record(call: &str, error: &Error) {
    let mut line = format!("[CUDA][E] {call} returned {:?}: {}", error.code(), Escaped(error));
    if let Some(file) = &*FILE {
        let _ = file.lock().write_all(format!("{line}\n").as_bytes());
    }
    line.truncate(line.floor_char_boundary(MAX_LINE_BYTES - 1));
    let mut log = LOG.lock();
    if log.lines.len() == MAX_LINES {
        log.lines.pop_front();
    }
    log.lines.push_back(format!("{line}\n"));
    log.count = log.count.wrapping_add(1);
    let listeners = log.listeners.clone();
    drop(log);
    for Listener { callback, data, .. } in listeners {
        let text = CString::new(&*line).unwrap_or_default();
        // SAFETY: the program registered this callback with this data, and the text outlives the call.
        unsafe { callback(data.get(), CU_LOG_LEVEL_ERROR, text.as_ptr().cast_mut(), line.len()) };
    }
}

/// The newest lines since `iterator` that fit in `room` bytes, after which the iterator is moved past them all.
fn dump(iterator: Option<&mut CUlogIterator>, room: usize, flags: u32) -> Result<String> {
    require(flags == 0, "the log takes no flags")?;
    let log = LOG.lock();
    let wanted =
        iterator.as_ref().map_or(MAX_LINES, |seen| log.count.wrapping_sub(**seen) as usize).min(log.lines.len());
    let mut used = 0;
    let fits = |line: &&String| {
        used += line.len();
        used <= room
    };
    let kept = log.lines.iter().rev().take(wanted).take_while(fits).count();
    require(kept > 0 || wanted == 0, "the buffer is too small for any line")?;
    if let Some(seen) = iterator {
        *seen = log.count;
    }
    Ok(log.lines.range(log.lines.len() - kept..).map(String::as_str).collect())
}
