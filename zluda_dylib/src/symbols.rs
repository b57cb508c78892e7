//! Finds the form of an entry point that a given version of the headers meant, in the table of entry points.

use std::ops::Range;

use cuda_types::*;

pub const PER_THREAD: u64 = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM.0 as u64;

/// The rows of the table that have this base name.
pub fn forms(name: &str) -> Range<usize> {
    ENTRY_POINTS.partition_point(|entry| entry.base < name)..ENTRY_POINTS.partition_point(|entry| entry.base <= name)
}

/// The default stream that a look-up's flags ask for.
pub fn stream_of(flags: u64) -> DefaultStream {
    if flags & PER_THREAD != 0 { DefaultStream::PerThread } else { DefaultStream::Legacy }
}

/// The row of the table to use, or why there is none.
pub fn resolve(name: &str, version: u32, stream: DefaultStream) -> Result<usize, CUdriverProcAddressQueryResult> {
    // Release 12.0 of the runtime asks for one function by its per-thread name.
    let (name, stream) = match name {
        "cuGraphInstantiateWithParams_ptsz" => ("cuGraphInstantiateWithParams", DefaultStream::PerThread),
        _ => (name, stream),
    };
    let forms = forms(name);
    if forms.is_empty() {
        return Err(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    }
    let newest =
        |stream| forms.clone().rfind(|&row| ENTRY_POINTS[row].stream == stream && ENTRY_POINTS[row].since <= version);
    let has_stream_form = forms.clone().any(|row| ENTRY_POINTS[row].stream == stream);
    let row = newest(if has_stream_form { stream } else { DefaultStream::Legacy });
    row.ok_or(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT)
}

#[cfg(test)]
mod tests {
    use super::*;
    use DefaultStream::*;

    #[test]
    fn the_version_and_the_stream_flag_choose_the_form() {
        for (name, version, stream, expected) in [
            ("cuGetProcAddress", 11030, Legacy, Ok("cuGetProcAddress")),
            ("cuGetProcAddress", 12000, Legacy, Ok("cuGetProcAddress_v2")),
            ("cuCtxSynchronize", 12090, Legacy, Ok("cuCtxSynchronize")),
            ("cuCtxSynchronize", 13000, PerThread, Ok("cuCtxSynchronize_v2")),
            ("cuMemcpyHtoD", 3010, Legacy, Ok("cuMemcpyHtoD")),
            ("cuMemcpyHtoD", 7000, PerThread, Ok("cuMemcpyHtoD_v2_ptds")),
            ("cuStreamGetCaptureInfo", 11030, PerThread, Ok("cuStreamGetCaptureInfo_v2_ptsz")),
            ("cuMemAllocAsync", 11000, Legacy, Err(CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT)),
            ("cuMemAlloc_v2", 13000, Legacy, Err(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND)),
            ("", 0, Legacy, Err(CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND)),
        ] {
            assert_eq!(resolve(name, version, stream).map(|row| ENTRY_POINTS[row].symbol), expected);
        }
    }

    #[test]
    fn every_symbol_can_be_reached() {
        for (row, entry) in ENTRY_POINTS.iter().enumerate() {
            assert_eq!(resolve(entry.base, entry.since, entry.stream), Ok(row), "{}", entry.symbol);
        }
    }
}
