//! The ways of installing Understudy.
