//! What every library with a C interface needs: output parameters, a panic guard and a table of handles.
//!
//! Each library has its own status codes, so the parts that can fail are generic over an [`ApiError`].
//!
//! ```text
//! #[unsafe(no_mangle)]
//! unsafe extern "C" fn libGetCount(count: Option<Out<u32>>) -> Status {
//!     guard("libGetCount", || write_required(&count, 3), |_: &Error| ())
//! }
//! ```

mod handle;
mod out;
mod status;

pub use handle::HandleTable;
pub use out::{Out, write_optional, write_required};
pub use status::{ApiError, guard};
