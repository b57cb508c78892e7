//! Names the closed library behind a failure.
//!
//! cuBLAS and its kind need machine code and undocumented parts of NVIDIA's driver. One call into them can fail here in
//! a hundred ways, and advice to rebuild with PTX is no use to the user, who should hear one thing: which library it
//! is. Only the words change; a library gets the same codes as any other caller.

use cuda_types::*;
use understudy_options::message::Escaped;
use zluda_api::Error;

use crate::sys;

/// How their files' names start, after Linux's `lib`.
const LIBRARIES: [&str; 13] = [
    "cublas", "cudnn", "cudss", "cufft", "cupti", "curand", "cusolver", "cusparse", "cutensor", "nccl", "npp",
    "nvinfer", "nvjpeg",
];

/// The library on this thread's stack that the program itself called.
fn outermost() -> Option<String> {
    let is_closed = |name: &str| LIBRARIES.iter().any(|start| name.starts_with(start));
    sys::calling_files()
        .into_iter()
        .rfind(|file| file.strip_prefix(std::env::consts::DLL_PREFIX).is_some_and(is_closed))
}

fn refusal(code: CUresult, library: &str) -> Error {
    let reason = format!(
        "{} needs machine code or undocumented parts of NVIDIA's driver, so calls into it may fail. NVIDIA's closed \
         libraries are not supported",
        Escaped(library)
    );
    Error::new(code, reason).user_visible()
}

/// What to tell the user in place of `error`, if it says that we lack something that a closed library wants.
pub fn reworded(error: &Error) -> Option<Error> {
    let is_unsupported =
        [CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_INVALID_PTX].contains(&error.code());
    if !is_unsupported {
        return None;
    }
    Some(refusal(error.code(), &outermost()?))
}

/// For what only such a library asks for. It has no file of its own if it was linked statically.
#[cfg(feature = "runtime-tables")]
pub fn undocumented(code: CUresult) -> Error {
    refusal(code, &outermost().unwrap_or_else(|| "a library such as cuBLAS or cuFFT".into()))
}
