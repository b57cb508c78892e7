//! The variables of NVIDIA's driver that ours obeys too, read as that driver reads them.

use std::env;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Variables {
    /// A launch returns when its kernel or graph has finished.
    pub launch_blocking: bool,
    /// A module's kernels count as loaded with it.
    pub eager_loading: bool,
    pub cache_disabled: bool,
}

impl Variables {
    pub fn from_env() -> Self {
        let text = |name| env::var(name).unwrap_or_default();
        Self {
            launch_blocking: is_one(&text("CUDA_LAUNCH_BLOCKING")),
            eager_loading: text("CUDA_MODULE_LOADING").eq_ignore_ascii_case("eager"),
            cache_disabled: is_one(&text("CUDA_CACHE_DISABLE")),
        }
    }
}

/// Whether the text starts with the number 1.
fn is_one(text: &str) -> bool {
    text.trim_start().split(|c: char| !c.is_ascii_digit()).next().is_some_and(|digits| digits.parse() == Ok(1))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_switch_is_on_where_it_is_with_nvidias_driver() {
        assert_eq!(["1", "01", "1x"].map(super::is_one), [true; 3]);
        assert_eq!(["", "0", "2", "-1", "true"].map(super::is_one), [false; 5]);
    }
}
