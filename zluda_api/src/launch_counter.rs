//! Counts the kernels that were launched and those that were refused, for `run --require-gpu-use`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_options::launch_counter;

use crate::{Error, Result};

/// One file in the format of [`understudy_options::launch_counter`].
pub struct CounterFile {
    /// Opened for each refusal, since a program may close descriptors that it does not know.
    pub path: PathBuf,
    /// The start of the file, mapped.
    pub launches: &'static AtomicU64,
}

/// Writes to one file for each enclosing run that has asked, which is usually none.
#[derive(Default)]
pub struct LaunchCounter {
    files: Vec<CounterFile>,
    /// The runtime tries a refused kernel again at every launch.
    reported: Mutex<BTreeSet<String>>,
}

impl LaunchCounter {
    pub fn new(files: Vec<CounterFile>) -> Self {
        Self { files, reported: Mutex::default() }
    }

    #[inline]
    pub(crate) fn count_launch(&self) {
        for file in &self.files {
            file.launches.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Passes on the result of loading or launching, and counts an error that is about the code and not the call.
    #[inline]
    pub fn count_refusal<T>(&self, result: std::result::Result<T, impl Into<Error>>) -> Result<T> {
        result.map_err(Into::into).inspect_err(|error| self.record_failure(error))
    }

    #[cold]
    fn record_failure(&self, error: &Error) {
        let is_refusal = matches!(
            error.code(),
            CUDA_ERROR_NO_BINARY_FOR_GPU
                | CUDA_ERROR_INVALID_PTX
                | CUDA_ERROR_UNSUPPORTED_PTX_VERSION
                | CUDA_ERROR_NOT_SUPPORTED
                | CUDA_ERROR_LAUNCH_FAILED
        );
        if self.files.is_empty() || !is_refusal || !self.reported.lock().insert(error.to_string()) {
            return;
        }
        for CounterFile { path, .. } in &self.files {
            // The file is gone once the run that asked has ended.
            let record = launch_counter::refusal(&error.to_string());
            let _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(&record));
        }
    }
}
