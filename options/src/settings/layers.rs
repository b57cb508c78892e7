//! The settings of forwarding, and of the layers that intercept calls.

use std::ffi::OsStr;

use super::parse::{path, switch, word};
use super::setting::Setting;
use crate::layers::{NVIDIA_DRIVER, TRACE, Trace};

pub const SETTINGS: &[Setting] = &[
    Setting {
        flag: "trace",
        variable: TRACE,
        value_name: "FILE",
        implicit_value: Some("on"),
        help: "Show each call, on standard error or in FILE; a .json file is for Perfetto [default: off]",
        store: |options, value| parse_trace(value).map(|trace| options.layers.trace = trace),
    },
    Setting {
        flag: "summary",
        variable: "UNDERSTUDY_SUMMARY",
        value_name: "on|off",
        implicit_value: Some("on"),
        help: "At exit, show the time by call and by kernel, copies, peak memory and leaks [default: off]",
        store: |options, value| switch(value).map(|on| options.layers.summary = on),
    },
    Setting {
        flag: "nvidia-driver",
        variable: NVIDIA_DRIVER,
        value_name: "FILE",
        implicit_value: None,
        help: "The driver behind --backend nvidia [default: the system's libcuda.so.1]",
        store: |options, value| path(value).map(|path| options.layers.nvidia_driver = Some(path)),
    },
    Setting {
        flag: "cache-allocations",
        variable: "UNDERSTUDY_CACHE_ALLOCATIONS",
        value_name: "on|off",
        implicit_value: Some("on"),
        help: "Reuse freed device memory instead of returning it to NVIDIA's driver [default: off]",
        store: |options, value| switch(value).map(|on| options.layers.cache_allocations = on),
    },
];

fn parse_trace(value: &OsStr) -> Result<Option<Trace>, String> {
    Ok(match switch(value) {
        Ok(on) => on.then_some(Trace::StandardError),
        Err(_) if word(value).ends_with(".json") => Some(Trace::Json(path(value)?)),
        Err(_) => Some(Trace::Text(path(value)?)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_chooses_the_form_of_a_trace() {
        let parse = |text: &str| parse_trace(text.as_ref()).unwrap();
        assert_eq!([parse("1"), parse("Off")], [Some(Trace::StandardError), None]);
        assert_eq!(parse("/a/Run.JSON"), Some(Trace::Json("/a/Run.JSON".into())));
        assert_eq!(parse("/a/json"), Some(Trace::Text("/a/json".into())));
    }
}
