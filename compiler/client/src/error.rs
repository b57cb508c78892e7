//! Why a compile gave no object.

use std::path::PathBuf;

use understudy_options::message::Escaped;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    #[error(
        "the compiler was not found at {}; put the `understudy` executable there or name it in UNDERSTUDY_COMPILER",
        Escaped(.0.display())
    )]
    NotFound(PathBuf),
    #[error("the compiler {} could not be started: {cause}", Escaped(.path.display()))]
    NotStarted { path: PathBuf, cause: String },
    #[error("the compiler process ended without an answer ({0})")]
    NoAnswer(String),
    #[error("the compiler process was stopped after {0} seconds")]
    TimedOut(u64),
    /// The compiler's own words.
    #[error("{0}")]
    Refused(String),
}
