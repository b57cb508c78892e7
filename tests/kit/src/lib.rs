//! What Understudy's tests and benchmarks share.
