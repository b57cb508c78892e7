//! Why a program does not load, or a kernel does not lower.

use std::fmt;

use understudy_ptx::ParseError;

/// The result of a step of lowering. [`LowerError`] adds where the problem lies.
pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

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

/// Why a step of lowering fails.
pub(super) enum Failure {
    /// The statement is not of a form that lowering knows. The validator has let it pass, so it counts as unsupported.
    Unexpected(String),
    Known(Problem),
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Problem {
        match failure {
            Failure::Unexpected(why) => Problem::Unsupported(format!("this function ({why})")),
            Failure::Known(problem) => problem,
        }
    }
}

pub(super) fn unexpected(why: impl Into<String>) -> Failure {
    Failure::Unexpected(why.into())
}

/// For the mistakes that show only in a linked kernel, and so are not the validator's to find.
pub(super) fn invalid(message: impl Into<String>) -> Failure {
    Failure::Known(Problem::Invalid(message.into()))
}

pub(super) fn unsupported(what: impl Into<String>) -> Failure {
    Failure::Known(Problem::Unsupported(what.into()))
}

/// Why one kernel does not lower. The program's other kernels may still run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct LowerError {
    /// `None` if the error was found at loading, outside any kernel.
    pub kernel: Option<String>,
    /// The device function that holds the problem, if the kernel itself does not.
    pub function: Option<String>,
    /// The line of the PTX.
    pub line: u32,
    /// The location in the original source, as `file:line`, if the PTX has line information.
    pub origin: Option<String>,
    pub problem: Problem,
}

impl From<ParseError> for LowerError {
    fn from(error: ParseError) -> LowerError {
        LowerError {
            kernel: None,
            function: None,
            line: error.line,
            origin: None,
            problem: Problem::Invalid(error.message),
        }
    }
}

impl fmt::Display for LowerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kernel {
            Some(kernel) => write!(f, "kernel `{kernel}` cannot run")?,
            None => f.write_str("the module is invalid")?,
        }
        write!(f, ": {} (PTX line {}", self.problem, self.line)?;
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
