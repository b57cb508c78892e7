//! Each thread's stack of contexts.
//!
//! The runtime calls the driver after the main thread's thread-local destructors have run, so nothing here has one.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

use cuda_types::*;

use super::Context;
use crate::{Driver, Error, Result};

thread_local! {
    static TOP: Cell<Option<&'static Context>> = const { Cell::new(None) };
    /// Holds memory only while it is not empty, so that a thread which ends with one context current leaks nothing.
    static BELOW: ManuallyDrop<RefCell<Vec<&'static Context>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

#[cold]
fn none_current() -> Error {
    Error::new(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context")
}

impl Context {
    /// The top of this thread's stack, which may have been destroyed.
    #[inline]
    pub fn top() -> Option<&'static Self> {
        TOP.get()
    }

    /// The current context, if it can be used.
    #[inline]
    pub fn current(driver: &Driver) -> Result<&'static Self> {
        driver.check()?;
        Self::top().ok_or_else(none_current)?.active()
    }

    /// The context that `handle` names or, for a null one, the top of the stack. It may have been destroyed.
    #[inline]
    pub fn find_or_top(handle: CUcontext) -> Result<&'static Self> {
        if handle == CUcontext::NULL { Self::top().ok_or_else(none_current) } else { Self::find(handle) }
    }

    pub fn push(&'static self) {
        if let Some(top) = TOP.replace(Some(self)) {
            BELOW.with(|below| below.borrow_mut().push(top));
        }
    }

    pub fn pop() -> Result<&'static Self> {
        let next = BELOW.with(|below| {
            let mut below = below.borrow_mut();
            // Taking the last entry frees the vector.
            if below.len() > 1 { below.pop() } else { std::mem::take(&mut *below).pop() }
        });
        TOP.replace(next).ok_or_else(none_current)
    }

    /// Replaces the top of the stack. `None` pops it.
    pub fn set_current(context: Option<&'static Self>) {
        match context {
            Some(_) => TOP.set(context),
            None => drop(Self::pop()),
        }
    }
}
