//! `--check` and its companions.
