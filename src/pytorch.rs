//! The Python code that runs PyTorch's operators on the CPU, and the variable that makes every Python load it.
//!
//! The command carries a copy of `python/understudy/torch`, since the user's Python need not have our package. The copy
//! has another name, so that it cannot hide the package where that is installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::sys;

/// It lies beside the libraries.
const FOLDER: &str = "understudy-python";
const HOOK: &str = "sitecustomize.py";

macro_rules! files {
    ($($name:literal),*) => {
        &[
            $((concat!("_understudy_torch/", $name), include_str!(concat!("../python/understudy/torch/", $name))),)*
            // Last, since a Python that finds it needs the others.
            (HOOK, include_str!("../python/understudy/torch/_sitecustomize.py")),
        ]
    };
}

const FILES: &[(&str, &str)] = files![
    "__init__.py",
    "_attention.py",
    "_fallbacks.py",
    "_memory.py",
    "_operator.py",
    "_precision.py",
    "_random.py",
    "_registry.py"
];

/// What belongs in the libraries' folder `dir`: each file's path and content.
pub fn files(dir: &Path) -> impl Iterator<Item = (PathBuf, &'static str)> {
    FILES.iter().map(move |&(name, text)| (dir.join(FOLDER).join(name), text))
}

/// `None` for a folder that was copied by hand, without the files.
pub fn variable(dir: &Path) -> Option<(&'static str, OsString)> {
    let folder = dir.join(FOLDER);
    folder.join(HOOK).exists().then(|| sys::python_variable(&folder))
}
