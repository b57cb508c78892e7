//! Device memory, used through the built library.
