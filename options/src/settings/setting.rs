//! A row of the table of settings.

use std::ffi::OsStr;

use crate::message::Escaped;
use crate::options::Options;

/// One setting, as both a flag and a variable.
#[derive(Debug)]
pub struct Setting {
    /// The long flag, without its dashes.
    pub flag: &'static str,
    pub variable: &'static str,
    /// What stands for the value in a usage line.
    pub value_name: &'static str,
    /// The value that the flag implies when it is given none, if that is allowed. Any other is joined to it by `=`.
    pub implicit_value: Option<&'static str>,
    pub help: &'static str,
    /// Stores the value, or says which ones are good.
    pub(super) store: fn(&mut Options, &OsStr) -> Result<(), String>,
}

/// A value that a setting does not take.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{}` is not a valid value for --{flag} ({variable}): use {expected}", Escaped(.value))]
pub struct BadValue {
    pub flag: &'static str,
    pub variable: &'static str,
    pub value: String,
    pub expected: String,
}

impl Setting {
    /// Parses `value` into its field of `options`.
    pub fn apply(&self, options: &mut Options, value: &OsStr) -> Result<(), BadValue> {
        (self.store)(options, value).map_err(|expected| BadValue {
            flag: self.flag,
            variable: self.variable,
            value: value.to_string_lossy().into_owned(),
            expected,
        })
    }
}
