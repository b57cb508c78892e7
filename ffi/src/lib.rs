//! What every library with a C interface needs.
