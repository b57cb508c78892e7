//! What is extracted from an image.

/// One PTX module out of an image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub text: String,
    /// Whether FMA contraction is allowed: false if the image was built with `-fmad=false`.
    pub allows_contraction: bool,
}

impl Source {
    /// Text up to the first NUL. Bytes that are not UTF-8 are replaced.
    pub(super) fn new(mut bytes: Vec<u8>, allows_contraction: bool) -> Self {
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
        let text = String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        Self { text, allows_contraction }
    }
}
