//! Why a call failed: the code that NVIDIA's driver gives, and the cause in words.
//!
//! Programs provoke errors on purpose, so most reasons only go to the driver's log. A *user-visible* error is
//! one that the program would not meet on a GPU, or could not explain from its code alone; the user is told of it once.

use std::borrow::Cow;
use std::fmt;

use cuda_types::*;
use understudy_backend::{self as backend, FaultKind};
use understudy_ffi::ApiError;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: CUresult,
    reason: Cow<'static, str>,
    is_user_visible: bool,
}

impl Error {
    #[cold]
    pub fn new(code: CUresult, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { code, reason: reason.into(), is_user_visible: false }
    }

    pub fn invalid_value(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::new(CUDA_ERROR_INVALID_VALUE, reason)
    }

    /// Valid CUDA that we cannot do. It is user-visible.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(CUDA_ERROR_NOT_SUPPORTED, format!("{what} is not supported")).user_visible()
    }

    pub fn user_visible(self) -> Self {
        Self { is_user_visible: true, ..self }
    }

    /// For the calls in which NVIDIA's driver answers a common mistake with an uncommon code.
    pub fn with_code(self, code: CUresult) -> Self {
        Self { code, ..self }
    }

    pub fn code(&self) -> CUresult {
        self.code
    }

    pub fn is_user_visible(&self) -> bool {
        self.is_user_visible
    }
}

/// Refuses an argument with `CUDA_ERROR_INVALID_VALUE` unless `holds`. `reason` says what is wrong.
#[inline]
pub fn require(holds: bool, reason: &'static str) -> Result {
    if holds { Ok(()) } else { Err(Error::invalid_value(reason)) }
}

/// Refuses a call that needs something which the device lacks. `name` says what.
pub(crate) fn require_feature(is_present: bool, name: &'static str) -> Result {
    if is_present {
        return Ok(());
    }
    Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, format!("the device has no {name}")).user_visible())
}

impl ApiError for Error {
    type Status = CUresult;
    const SUCCESS: CUresult = CUDA_SUCCESS;

    fn status(&self) -> CUresult {
        self.code
    }

    #[cold]
    fn null_pointer() -> Self {
        Self::invalid_value("a required pointer is null")
    }

    fn out_of_handles() -> Self {
        Self::new(CUDA_ERROR_OUT_OF_MEMORY, "the program holds too many handles").user_visible()
    }

    #[cold]
    fn panicked(entry_point: &'static str) -> Self {
        Self::new(CUDA_ERROR_UNKNOWN, format!("{entry_point} met a bug in Understudy")).user_visible()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Error {}

/// A result that may hold a kernel's fault must go through [`crate::Driver::observe`] instead, to make it sticky.
impl From<backend::Error> for Error {
    #[cold]
    fn from(error: backend::Error) -> Self {
        let code = match &error {
            backend::Error::OutOfMemory => return Self::new(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
            backend::Error::BadSharedHandle(_) => return Self::invalid_value(error.to_string()),
            backend::Error::Unsupported(_) | backend::Error::CannotRun(_) => CUDA_ERROR_NOT_SUPPORTED,
            backend::Error::NoDevice(_) => CUDA_ERROR_NO_DEVICE,
            backend::Error::LaunchTooLarge(_) => CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
            backend::Error::NotResident(_) => CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
            backend::Error::System(_) => CUDA_ERROR_OPERATING_SYSTEM,
            backend::Error::Fault(fault) => match fault.kind {
                FaultKind::IllegalAddress => CUDA_ERROR_ILLEGAL_ADDRESS,
                FaultKind::MisalignedAddress => CUDA_ERROR_MISALIGNED_ADDRESS,
                FaultKind::InvalidAddressSpace => CUDA_ERROR_INVALID_ADDRESS_SPACE,
                FaultKind::IllegalInstruction => CUDA_ERROR_ILLEGAL_INSTRUCTION,
                FaultKind::InvalidProgramCounter => CUDA_ERROR_INVALID_PC,
                FaultKind::StackOverflow => CUDA_ERROR_ILLEGAL_ADDRESS,
                FaultKind::Timeout => CUDA_ERROR_LAUNCH_TIMEOUT,
                FaultKind::Assert => CUDA_ERROR_ASSERT,
                FaultKind::LaunchFailed => CUDA_ERROR_LAUNCH_FAILED,
            },
        };
        Self::new(code, error.to_string()).user_visible()
    }
}
