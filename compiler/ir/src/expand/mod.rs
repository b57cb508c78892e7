//! Rewrites floating-point operations that have a mode into the engines' primitives.
