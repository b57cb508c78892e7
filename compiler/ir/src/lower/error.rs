//! Why a program does not load, or a kernel does not lower.

use std::fmt;

use understudy_ptx::ParseError;

/// The result of a step of lowering. [`LowerError`] adds where the problem lies.
pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

/// Why a whole program does not load.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("cannot read the PTX: {0}")]
    Parse(ParseError),
    #[error("cannot link the PTX: line {line}: {message}")]
    Link { line: u32, message: String },
    /// A further module could mend this.
    #[error("cannot link the PTX: line {line}: an initialiser points to `{name}`, which is defined nowhere")]
    Undefined { line: u32, name: String },
}

impl LoadError {
    pub(super) fn link(line: u32, message: String) -> LoadError {
        LoadError::Link { line, message }
    }
}

/// What is wrong with a statement.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// NVIDIA's driver would refuse this too.
    #[error("{0}")]
    Invalid(String),
    /// Valid PTX that we cannot run. The text names what is missing.
    #[error("{0} is not supported")]
    Unsupported(String),
}

pub(super) fn invalid(message: impl Into<String>) -> Problem {
    Problem::Invalid(message.into())
}

pub(super) fn unsupported(what: impl Into<String>) -> Problem {
    Problem::Unsupported(what.into())
}

/// Why one kernel does not lower. The program's other kernels may still run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct LowerError {
    pub kernel: String,
    /// The device function that holds the problem, if the kernel itself does not.
    pub function: Option<String>,
    /// The line of the PTX.
    pub line: u32,
    /// The location in the original source, as `file:line`, if the PTX has line information.
    pub origin: Option<String>,
    pub problem: Problem,
}

impl fmt::Display for LowerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel `{}` cannot run: {} (PTX line {}", self.kernel, self.problem, self.line)?;
        if let Some(function) = &self.function {
            write!(f, ", in `{function}`")?;
        }
        if let Some(source) = &self.origin {
            f.write_str(", from ")?;
            // A file's name is the only free text here: PTX's own names are plain ASCII.
            for letter in source.chars() {
                if letter.is_control() { write!(f, "{}", letter.escape_debug())? } else { write!(f, "{letter}")? }
            }
        }
        f.write_str(")")
    }
}
