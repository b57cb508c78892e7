//! The memory entry points.
//!
//! The un-suffixed entry points from before CUDA 3.2 stand beside their successors. Both generations convert their
//! arguments to 64 bits and share the rest; each works only in a context of its own kind.

mod allocate;
mod array;
mod batch;
mod copy;
mod fill;
mod managed;
mod pitched;
mod pointer;
mod pool;
mod sharing;
mod virtual_memory;

use cuda_types::*;
use zluda_api::context::Api;
use zluda_api::memory::Memory;
use zluda_api::memory::copy::Completion;
use zluda_api::memory::pointer::Value;
use zluda_api::{Context, Driver, Result, StreamRef, require};

use crate::Call;

/// How a copy or memset is to be ordered.
struct Order {
    stream: StreamRef,
    completion: Completion,
}

impl Order {
    /// For a call that takes a stream.
    #[inline]
    fn in_stream(stream: StreamRef) -> Self {
        Self { stream, completion: Completion::InStream }
    }

    /// Refuses a call of the other generation than the stream's context.
    #[inline]
    fn serving(self, api: Api) -> Result<Self> {
        self.stream.context().serving(api)?;
        Ok(self)
    }

    #[inline]
    fn memory(&self) -> &'static Memory {
        &self.stream.driver().memory
    }
}

impl Call {
    /// For a call that takes no stream.
    #[inline]
    fn synchronous(self) -> Result<Order> {
        Ok(Order { stream: self.default_stream()?, completion: Completion::Synchronous })
    }

    /// The driver, for a call that needs no context but fails after a fault.
    #[inline]
    fn working_driver(self) -> Result<&'static Driver> {
        let driver = self.driver()?;
        driver.check().map(|()| driver)
    }

    /// The driver, for a call that frees memory at once, which a graph could not replay.
    #[inline]
    fn freeing(self) -> Result<&'static Driver> {
        let driver = self.working_driver()?;
        driver.forbid_during_capture().map(|()| driver)
    }

    /// The current context, for a call that allocates at once, which a graph could not replay.
    #[inline]
    fn allocating(self) -> Result<&'static Context> {
        let context = self.context()?;
        context.driver().forbid_during_capture().map(|()| context)
    }
}

fn no_flags(flags: impl Into<u64>) -> Result {
    require(flags.into() == 0, "the call takes no flags")
}

/// Writes an attribute's value at its own width.
///
/// # Safety
/// `data` is null or has room for the value.
unsafe fn write_value(data: *mut c_void, value: Value) -> Result {
    require(!data.is_null(), "there is nowhere to put the value")?;
    // SAFETY: the caller's promise.
    unsafe {
        match value {
            Value::U32(value) => data.cast::<u32>().write_unaligned(value),
            Value::U64(value) => data.cast::<u64>().write_unaligned(value),
        }
    }
    Ok(())
}

/// A size for a 32-bit call, which saturates as `cuDeviceTotalMem` does.
fn saturate(bytes: u64) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

/// A pointer for a 32-bit call. What its kind of context allocates always fits.
fn narrow(address: u64) -> Result<CUdeviceptr_v1> {
    require(address >> 32 == 0, "the memory lies beyond the reach of a 32-bit pointer").map(|()| address as u32)
}
