//! Functions of the program's that the driver calls: host nodes, callbacks and destructors.
//!
//! Such a function must not call CUDA, since it could be waiting for itself. A thread-local flag lets calls refuse it.

use std::cell::Cell;

use cuda_types::*;

use crate::{Error, Result};

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running a host function.
#[inline]
pub(crate) fn is_inside() -> bool {
    IS_INSIDE.get()
}

/// Runs `body` as a host function.
pub(crate) fn run(body: impl FnOnce()) {
    let outer = IS_INSIDE.replace(true);
    body();
    IS_INSIDE.set(outer);
}

/// A function of the program's, and its argument.
#[derive(Clone, Copy)]
pub struct HostFunction {
    function: unsafe extern "system" fn(*mut c_void),
    data: usize,
}

impl HostFunction {
    /// # Safety
    /// Calling `function` with `data` must be sound, on any thread, whenever the program's work asks for it.
    pub unsafe fn new(function: CUhostFn, data: *mut c_void) -> Result<Self> {
        let function = function.ok_or_else(|| Error::invalid_value("the host function is null"))?;
        Ok(Self { function, data: data.expose_provenance() })
    }

    pub fn function(self) -> CUhostFn {
        Some(self.function)
    }

    pub fn data(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.data)
    }

    pub(crate) fn call(self) {
        // SAFETY: `new` is the only constructor, and its contract is that this call is sound.
        unsafe { (self.function)(self.data()) }
    }
}

impl PartialEq for HostFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.function, other.function) && self.data == other.data
    }
}
