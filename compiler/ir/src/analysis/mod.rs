//! Facts about a function that passes and engines share.
