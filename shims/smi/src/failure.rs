//! The ways in which the program ends early, with the exit statuses that NVIDIA's has for them.

use std::io;

pub struct Failure {
    pub status: u8,
    /// All that the program prints.
    pub text: String,
}

impl Failure {
    pub fn invalid_argument(text: impl Into<String>) -> Self {
        Self { status: 2, text: text.into() }
    }

    pub fn not_supported(text: impl Into<String>) -> Self {
        Self { status: 3, text: text.into() }
    }

    pub fn not_found(text: impl Into<String>) -> Self {
        Self { status: 6, text: text.into() }
    }

    pub fn other(text: impl Into<String>) -> Self {
        Self { status: 255, text: text.into() }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::other(format!("Failed to write the output: {error}"))
    }
}
