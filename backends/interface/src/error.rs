//! How a back end fails. The driver turns these into CUDA's codes and tells the user.

use std::fmt::{self, Display, Formatter};

use understudy_ir::Trap;
use understudy_ir::debug_info::SourceLine;
use understudy_options::message::{Escaped, demangle};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("out of memory")]
    OutOfMemory,
    /// Valid, but beyond this back end.
    #[error("{0} is not supported on this device")]
    Unsupported(&'static str),
    /// The back end has nothing to run on. The text says why.
    #[error("{0}")]
    NoDevice(String),
    /// A valid kernel that is beyond this back end. The text names it and the cause.
    #[error("{0}")]
    CannotRun(String),
    /// A launch that is within CUDA's limits, but not the device's.
    #[error("{0}")]
    LaunchTooLarge(String),
    /// The blocks of a cooperative launch do not fit the device after all.
    #[error("{0}")]
    NotResident(String),
    /// A handle from another process names nothing that can be opened.
    #[error("the shared handle cannot be opened: {0}")]
    BadSharedHandle(String),
    /// The operating system or the vendor's runtime refused.
    #[error("{0}")]
    System(String),
    /// Work that was submitted earlier failed. Pending work is dropped, and every wait gives this from then on.
    #[error(transparent)]
    Fault(Box<Fault>),
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(Box::new(fault))
    }
}

/// Why a launch ended early.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Fault {
    pub kind: FaultKind,
    /// The kernel's name in the PTX, if the fault is known to be one kernel's.
    pub kernel: Option<String>,
    /// What happened. If there is a kernel, these are the words that follow its name, such as "executed a trap".
    pub cause: String,
    pub location: Option<FaultLocation>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultLocation {
    pub block: [u32; 3],
    pub thread: Option<[u32; 3]>,
    pub ptx_line: Option<u32>,
    pub source: Option<Box<SourceLine>>,
}

impl Fault {
    pub fn new(kind: FaultKind, cause: impl Display) -> Self {
        Self { kind, kernel: None, cause: cause.to_string(), location: None }
    }

    pub fn in_kernel(kind: FaultKind, kernel: &str, cause: impl Display) -> Self {
        Self { kernel: Some(kernel.to_owned()), ..Self::new(kind, cause) }
    }

    pub fn at(self, location: FaultLocation) -> Self {
        Self { location: Some(location), ..self }
    }
}

impl Display for Fault {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        if let Some(kernel) = &self.kernel {
            write!(out, "kernel `{}` ", Escaped(demangle(kernel)))?;
        }
        out.write_str(&self.cause)?;
        match &self.location {
            Some(location) => write!(out, "\n  --> {location}"),
            None => Ok(()),
        }
    }
}

impl Display for FaultLocation {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        if let Some(source) = &self.source {
            write!(out, "{}, ", Escaped(source))?;
        }
        let [x, y, z] = self.block;
        write!(out, "block ({x}, {y}, {z})")?;
        if let Some([x, y, z]) = self.thread {
            write!(out, ", thread ({x}, {y}, {z})")?;
        }
        match self.ptx_line {
            Some(line) => write!(out, ", PTX line {line}"),
            None => Ok(()),
        }
    }
}

/// One for each of CUDA's sticky errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    IllegalAddress,
    MisalignedAddress,
    /// An address in shared or local memory, for an instruction that cannot reach it.
    InvalidAddressSpace,
    IllegalInstruction,
    /// An indirect call of something that is no function.
    InvalidProgramCounter,
    StackOverflow,
    Assert,
    /// It ran for longer than the user allows.
    Timeout,
    /// A `trap`, or a failure of the back end itself.
    LaunchFailed,
}

impl FaultKind {
    /// The kind of a trap, and its [`Fault::cause`].
    pub fn of_trap(trap: Trap) -> (Self, &'static str) {
        match trap {
            Trap::Instruction => (Self::LaunchFailed, "executed a trap"),
            Trap::BadTarget => (Self::InvalidProgramCounter, "called or jumped to something that is not its code"),
            Trap::SurfaceRange => (Self::IllegalAddress, "used coordinates outside a surface"),
            Trap::StackOverflow => {
                (Self::StackOverflow, "overflowed its stack; cudaLimitStackSize sets the stack's size")
            }
        }
    }
}
