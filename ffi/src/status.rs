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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Out, write_required};

    #[derive(Clone, Copy)]
    enum TestError {
        NullPointer = 1,
        OutOfHandles,
        Panicked,
    }

    impl ApiError for TestError {
        type Status = u8;
        const SUCCESS: u8 = 0;

        fn status(&self) -> u8 {
            *self as u8
        }

        fn null_pointer() -> Self {
            Self::NullPointer
        }

        fn out_of_handles() -> Self {
            Self::OutOfHandles
        }

        fn panicked(_: &'static str) -> Self {
            Self::Panicked
        }
    }

    /// The status, and the one that was reported, if any.
    fn call(body: impl FnOnce() -> Result<(), TestError>) -> (u8, Option<u8>) {
        let mut reported = None;
        let status = guard("test", body, |error| reported = Some(error.status()));
        (status, reported)
    }

    #[test]
    fn a_result_is_written_and_nothing_is_reported() {
        let mut result = 0;
        // SAFETY: `result` outlives the call.
        let out = unsafe { Out::new(&raw mut result) };
        assert_eq!(call(|| write_required(&out, 7)), (0, None));
        assert_eq!(result, 7);
    }

    #[test]
    fn a_null_pointer_and_a_panic_become_the_librarys_own_codes() {
        assert_eq!(call(|| write_required(&None, 7)), (1, Some(1)));
        assert_eq!(call(|| panic!("on purpose")), (3, Some(3)));
    }
}
