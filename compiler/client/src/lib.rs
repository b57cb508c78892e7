//! Asks the compiler process for objects and caches them.
