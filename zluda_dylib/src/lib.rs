//! The library that stands in for NVIDIA's driver: the C boundary in front of `zluda_api`.
//!
//! `exports` defines every symbol of the table of entry points, and `route` says where they lead: through any layers,
//! to NVIDIA's driver or to our own. Ours converts the arguments with [`FromCuda`] and calls the method of [`ApiCall`]
//! that has the symbol's name, less any `_ptds` or `_ptsz`. So an area's file implements an entry point just by
//! defining that method, with whichever parameter types suit it:
//!
//! ```text
//! impl ApiCall {
//!     pub fn cuStreamGetFlags(self, stream: StreamRef, flags: Out<u32>) -> Result {
//!         flags.put(stream.flags())
//!     }
//! }
//! ```
//!
//! Where no such method exists, a fallback answers `CUDA_ERROR_NOT_SUPPORTED`. A misspelt method is dead code, which
//! the compiler reports. A method that takes a raw pointer is `unsafe`, and its contract is that of the CUDA API.

// Methods have the names and the parameter lists of the C API.
#![allow(non_snake_case, clippy::too_many_arguments)]

mod call;
mod closed;
mod context;
#[cfg(test)]
mod coverage;
mod device;
mod error_text;
mod event;
mod export_table;
mod exports;
mod forward;
mod from_cuda;
mod graph;
mod green;
mod init;
mod launch;
mod legacy;
mod log;
mod memory;
mod module;
mod proc_address;
mod process;
mod profiler;
mod route;
#[cfg(feature = "runtime-tables")]
mod runtime;
mod stream;
mod stream_mem_ops;
mod symbols;
mod sys;
mod texture;
mod user_data;

use call::ApiCall;
use from_cuda::FromCuda;
