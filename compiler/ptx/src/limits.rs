//! How much an image may ask of its reader. Each limit lies far above what compilers write.

/// A fatbin or a cubin, with all its entries.
pub const IMAGE_BYTES: u64 = 4 << 30;
/// One module's text, or one entry of a fatbin once it is decompressed.
pub const CONTENT_BYTES: u64 = 1 << 30;
/// Brackets and operators, which the parser follows by recursion.
pub const NESTING: u32 = 64;
/// Mangled names reach tens of kilobytes.
pub const NAME_BYTES: usize = 1 << 20;
/// Keeps every size and offset far from overflow.
pub const VARIABLE_BYTES: u64 = 1 << 40;
/// The memory for all the names that the `label<N>` in one function stand for.
pub const LABEL_RANGE_BYTES: u64 = 16 << 20;
/// How many of the calls that a line was inlined at are remembered.
pub const INLINED_CALLS: usize = 64;
/// Nested scopes in a function body.
pub const SCOPES: usize = 1024;
