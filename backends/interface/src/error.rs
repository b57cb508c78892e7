//! How a back end fails. The driver turns these into CUDA's codes and tells the user.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("out of memory")]
    OutOfMemory,
    /// Valid, but beyond this back end.
    #[error("{0} is not supported on this device")]
    Unsupported(&'static str),
    /// A handle from another process names nothing that can be opened.
    #[error("the shared handle cannot be opened: {0}")]
    BadSharedHandle(String),
    /// The operating system or the vendor's runtime refused.
    #[error("{0}")]
    System(String),
    /// Work that was submitted earlier failed. Pending work is dropped, and every wait gives this from then on.
    #[error(transparent)]
    Fault(#[from] Fault),
}

/// Why a launch ended early.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// Names the kernel and the cause.
    pub message: String,
}

/// One for each of CUDA's sticky errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    IllegalAddress,
    MisalignedAddress,
    IllegalInstruction,
    /// An indirect call of something that is no function.
    InvalidProgramCounter,
    StackOverflow,
    Assert,
    /// A `trap`, or a failure of the back end itself.
    LaunchFailed,
}
