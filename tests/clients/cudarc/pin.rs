//! Cargo wants a target. The tests are cudarc's own.
