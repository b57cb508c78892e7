//! Why an object cannot be loaded.

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the compiled object is malformed: {0}")]
    Malformed(String),
    #[error("the compiled object needs `{0}`, which the loader does not provide")]
    Undefined(String),
    #[error("the compiled object has a relocation of type {0}, which the loader does not know")]
    UnknownRelocation(u32),
    #[error("compiled code cannot be mapped: {0}")]
    System(#[from] std::io::Error),
}

impl LoadError {
    pub(super) fn malformed(what: impl ToString) -> Self {
        Self::Malformed(what.to_string())
    }
}
