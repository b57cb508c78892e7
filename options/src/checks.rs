//! The settings of `--check` and its companions.

use crate::Setting;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checks {}

pub(crate) const SETTINGS: &[Setting] = &[];
