//! The settings of forwarding, and of the layers that watch calls.

use crate::Setting;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layers {}

pub(crate) const SETTINGS: &[Setting] = &[];
