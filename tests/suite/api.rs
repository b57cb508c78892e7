//! The driver API, called through the built library.
