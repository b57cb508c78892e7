//! The names and descriptions of result codes.

use std::ffi::CString;
use std::sync::LazyLock;

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::{Error, Result};

use crate::ApiCall;

/// A name in plain words serves as its description, except where programs are known to look for another phrase.
fn describe(name: &str, code: CUresult) -> String {
    match code {
        CUDA_SUCCESS => "no error".into(),
        CUDA_ERROR_INVALID_VALUE => "invalid argument".into(),
        CUDA_ERROR_ILLEGAL_ADDRESS => "an illegal memory access was encountered".into(),
        CUDA_ERROR_ASSERT => "device-side assert triggered".into(),
        CUDA_ERROR_NO_BINARY_FOR_GPU => "no kernel image is available for execution on the device".into(),
        CUDA_ERROR_NOT_SUPPORTED => "operation not supported".into(),
        CUDA_ERROR_UNKNOWN => "unknown error".into(),
        _ => name.trim_start_matches("CUDA_ERROR_").trim_end_matches('\0').replace('_', " ").to_lowercase(),
    }
}

/// The index of `code` in [`CUresult::ALL`]. An unknown code also clears the result.
fn index_of(code: CUresult, text: &Out<*const c_char>) -> Result<usize> {
    text.write(std::ptr::null());
    CUresult::ALL
        .iter()
        .position(|(_, known)| *known == code)
        .ok_or_else(|| Error::invalid_value("unknown result code"))
}

impl ApiCall {
    pub fn cuGetErrorName(self, code: CUresult, text: Out<*const c_char>) -> Result {
        let (name, _) = CUresult::ALL[index_of(code, &text)?];
        text.put(name.as_ptr().cast())
    }

    pub fn cuGetErrorString(self, code: CUresult, text: Out<*const c_char>) -> Result {
        static TEXTS: LazyLock<Vec<CString>> = LazyLock::new(|| {
            CUresult::ALL.iter().map(|&(name, code)| CString::new(describe(name, code)).unwrap_or_default()).collect()
        });
        let index = index_of(code, &text)?;
        text.put(TEXTS[index].as_ptr())
    }
}
