//! The paths of the driver and of this DLL, which are known before any function is detoured.

use std::ffi::CString;
use std::sync::OnceLock;

pub struct Files {
    /// As NUL-terminated UTF-16.
    pub driver: Vec<u16>,
    /// Both, as a table of imports names them.
    pub imports: [CString; 2],
}

pub static FILES: OnceLock<Files> = OnceLock::new();
