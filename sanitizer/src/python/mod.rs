//! The lines of Python that led to a call. Without the feature `python-frames`, there are none.

#[cfg(feature = "python-frames")]
mod cpython;
mod frame;

#[cfg(feature = "python-frames")]
pub use cpython::frames;
pub use frame::PythonFrame;

use crate::sys;

pub fn is_python_process() -> bool {
    sys::global_symbol(c"Py_IsInitialized").is_some()
}

#[cfg(not(feature = "python-frames"))]
pub fn frames(_limit: usize) -> Vec<PythonFrame> {
    Vec::new()
}
