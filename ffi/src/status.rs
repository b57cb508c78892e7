//! Turns a Rust result into a C status code, and keeps panics from unwinding into C.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// A library's error type: how it maps to a status code, and what it makes of the failures that this crate detects.
pub trait ApiError: Sized {
    /// What the library's functions return, such as `CUresult` or `nvmlReturn_t`.
    type Status;
    const SUCCESS: Self::Status;

    fn status(&self) -> Self::Status;

    /// A required pointer is null.
    fn null_pointer() -> Self;

    /// A [`HandleTable`](crate::HandleTable) is full.
    fn out_of_handles() -> Self;

    /// The body of `entry_point` panicked. The panic's own message has been printed.
    fn panicked(entry_point: &'static str) -> Self;
}

/// Runs the body of an entry point and gives its status. `report` is shown any error, a panic included.
#[inline]
pub fn guard<E: ApiError>(
    entry_point: &'static str,
    body: impl FnOnce() -> Result<(), E>,
    report: impl FnOnce(&E),
) -> E::Status {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return E::SUCCESS,
        Ok(Err(error)) => error,
        Err(_) => E::panicked(entry_point),
    };
    fail(error, report)
}

#[cold]
#[inline(never)]
fn fail<E: ApiError>(error: E, report: impl FnOnce(&E)) -> E::Status {
    report(&error);
    error.status()
}
