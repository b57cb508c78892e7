//! What surrounds every call from C: the check that the driver is running, the panic guard and the report of an error.

use cuda_types::*;
use understudy_options::message;
use zluda_api::{Context, Driver, Error, Result, Stream, StreamRef};

use crate::{closed, log, process};

/// One call of an entry point. The entry points are its methods.
#[derive(Clone, Copy)]
pub struct ApiCall {
    default_stream: DefaultStream,
}

impl ApiCall {
    pub const fn new(default_stream: DefaultStream) -> Self {
        Self { default_stream }
    }

    #[inline]
    pub fn driver(self) -> Result<&'static Driver> {
        process::driver()
    }

    /// The current context, if it can be used.
    #[inline]
    pub fn context(self) -> Result<&'static Context> {
        Context::current(self.driver()?)
    }

    /// The driver, for a call that needs no context but fails after a fault.
    #[inline]
    pub fn working_driver(self) -> Result<&'static Driver> {
        let driver = self.driver()?;
        driver.check()?;
        Ok(driver)
    }

    /// The driver, for a call that frees memory at once, which a graph could not replay.
    #[inline]
    pub fn driver_for_free(self) -> Result<&'static Driver> {
        let driver = self.working_driver()?;
        driver.forbid_during_capture()?;
        Ok(driver)
    }

    /// The current context, for a call that allocates at once, which a graph could not replay.
    #[inline]
    pub fn context_for_allocation(self) -> Result<&'static Context> {
        let context = self.context()?;
        context.driver().forbid_during_capture()?;
        Ok(context)
    }

    #[inline]
    pub fn stream(self, handle: CUstream) -> Result<StreamRef> {
        Stream::resolve(self.driver()?, handle, self.default_stream)
    }

    /// The stream of a call that has no stream parameter: the legacy one or, in a `_ptds` form, the thread's.
    #[inline]
    pub fn default_stream(self) -> Result<StreamRef> {
        self.stream(CUstream::NULL)
    }
}

/// Runs `body` for the entry point `name`. No panic gets past this.
#[inline]
pub fn guard(name: &'static str, body: impl FnOnce() -> Result) -> CUresult {
    understudy_ffi::guard(name, body, |error| report(name, error))
}

#[cold]
fn report(name: &'static str, error: &Error) {
    if error.is_user_visible() {
        message::say_once(closed::reworded(error).as_ref().unwrap_or(error));
    }
    // A query's "not yet" is no failure, and after a fork the log's lock may never be released.
    if error.code() != CUDA_ERROR_NOT_READY && process::check_not_forked().is_ok() {
        log::record(name, error);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_code() {
        assert_eq!(guard("cuTest", || panic!("on purpose")), CUDA_ERROR_UNKNOWN);
    }
}
