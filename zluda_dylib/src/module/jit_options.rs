//! The options of the calls that compile. Those that tune NVIDIA's compiler mean nothing to ours and are only checked;
//! those that ask for a report are answered.

use std::time::Instant;

use cuda_types::*;
use zluda_api::{Error, Result, require};

use crate::from_cuda::{slice, write_text};

/// A log buffer, and the option's value that gives its capacity and takes the length written.
struct LogBuffer {
    buffer: *mut c_char,
    capacity: usize,
    length: *mut *mut c_void,
}

/// The places where the program wants to be told how a compilation went.
pub struct JitReport {
    errors: Option<LogBuffer>,
    information: Option<LogBuffer>,
    wall_time: Option<*mut *mut c_void>,
    started: Instant,
}

// SAFETY: the API has the program keep these places valid, and use a linker from one thread at a time.
unsafe impl Send for JitReport {}
// SAFETY: the API has the program use a linker from one thread at a time, so the writes do not race.
unsafe impl Sync for JitReport {}

impl JitReport {
    /// # Safety
    /// The arrays have `count` elements. Those that are outputs stay valid for as long as the result is kept.
    pub unsafe fn new(count: u32, options: *const CUjit_option, values: *mut *mut c_void) -> Result<Self> {
        // SAFETY: the array has `count` elements.
        let options = unsafe { slice(options, count as usize) }?;
        // SAFETY: there is a value for each option.
        let given = unsafe { slice(values, count as usize) }?;
        require(options.iter().all(|option| option.0 < CU_JIT_NUM_OPTIONS.0), "unknown JIT option")?;
        let find = |wanted| options.iter().position(|option| *option == wanted);
        let number = |index: usize| given[index].addr() as u32;
        require(find(CU_JIT_OPTIMIZATION_LEVEL).is_none_or(|at| number(at) <= 4), "unknown optimisation level")?;
        if find(CU_JIT_GLOBAL_SYMBOL_COUNT).is_some_and(|at| number(at) > 0) {
            return Err(Error::unsupported("binding a module's symbols to host addresses"));
        }
        let log = |buffer, size| {
            let buffer = given[find(buffer)?];
            let size = find(size)?;
            let capacity = if buffer.is_null() { 0 } else { number(size) as usize };
            Some(LogBuffer { buffer: buffer.cast(), capacity, length: values.wrapping_add(size) })
        };
        Ok(Self {
            errors: log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES),
            information: log(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES),
            wall_time: find(CU_JIT_WALL_TIME).map(|at| values.wrapping_add(at)),
            started: Instant::now(),
        })
    }

    pub fn write(&self, error: Option<&Error>) {
        let errors = error.map(|error| format!("error: {error}")).unwrap_or_default();
        for (log, text) in [(&self.errors, &*errors), (&self.information, "")] {
            if let Some(log) = log {
                // SAFETY: the buffer has `capacity` bytes, and it and the length stay valid for as long as `self`.
                unsafe {
                    let length = write_text(log.buffer, log.capacity, text).unwrap_or(0);
                    log.length.write(std::ptr::without_provenance_mut(length));
                }
            }
        }
        if let Some(place) = self.wall_time {
            // SAFETY: the value stays valid for as long as `self`. The milliseconds overwrite the start of the value
            // itself.
            unsafe { place.cast::<f32>().write(self.started.elapsed().as_secs_f32() * 1e3) };
        }
    }

    /// Reports `result`, and passes it on.
    pub fn finish<T>(&self, result: Result<T>) -> Result<T> {
        self.write(result.as_ref().err());
        result
    }
}
