//! What a package shows of the kernels that it does not carry ready-made: those that it compiles when it runs, and
//! those in NVIDIA's closed libraries.
//!
//! These are signs and not proofs. They are found by name, and nothing in the package is run.

use memchr::memmem;
use object::LittleEndian as Le;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};

use super::files::FileKind;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// It makes kernels at run time, by this means.
    Compiles(&'static str),
    /// It has PTX among its data, which it gives to the driver itself.
    HoldsText,
    /// It is linked against this closed library.
    Calls(&'static str),
}

/// Python modules that compile kernels, and what they are called.
const COMPILING_MODULES: [(&str, &str); 9] = [
    ("cupy", "CuPy"),
    ("numba.cuda", "Numba"),
    ("numba_cuda", "Numba"),
    ("triton", "Triton"),
    ("pycuda", "PyCUDA"),
    ("warp", "Warp"),
    ("cuda.core", "NVRTC"),
    ("cuda.nvrtc", "NVRTC"),
    ("cuda.bindings.nvrtc", "NVRTC"),
];

/// How the file name of each closed library starts, after Linux's `lib`, and what it is called.
const CLOSED_LIBRARIES: [(&str, &str); 10] = [
    ("cublas", "cuBLAS"),
    ("cudnn", "cuDNN"),
    ("cufft", "cuFFT"),
    ("curand", "cuRAND"),
    ("cusolver", "cuSOLVER"),
    ("cusparse", "cuSPARSE"),
    ("cutensor", "cuTENSOR"),
    ("npp", "NPP"),
    ("nvinfer", "TensorRT"),
    ("nvjpeg", "nvJPEG"),
];

/// The closed library that a file of this name is.
fn closed_library(file_name: &[u8]) -> Option<&'static str> {
    let on_linux = file_name.strip_prefix(b"lib").filter(|name| memmem::find(name, b".so").is_some());
    let name = on_linux.or(file_name.strip_suffix(b".dll"))?;
    CLOSED_LIBRARIES.iter().find(|(start, _)| name.starts_with(start.as_bytes())).map(|&(_, library)| library)
}

pub fn find(kind: FileKind, content: &[u8]) -> Vec<Sign> {
    match kind {
        FileKind::Binary => in_binary(content).unwrap_or_default(),
        FileKind::Python => in_python(&String::from_utf8_lossy(content)),
        FileKind::CudaSource | FileKind::WindowsLibrary => Vec::new(),
    }
}

/// The parts of a program or library that hold the names of its imports, and its constants.
fn names_and_data(file: &[u8]) -> Option<[&[u8]; 2]> {
    // Windows gives neither a section of its own.
    if file.starts_with(b"MZ") {
        return Some([file; 2]);
    }
    let sections = FileHeader64::<Le>::parse(file).ok()?.sections(Le, file).ok()?;
    let data = |name| sections.section_by_name(Le, name).and_then(|(_, found)| found.data(Le, file).ok());
    Some([&b".dynstr"[..], b".rodata"].map(|name| data(name).unwrap_or(&[])))
}

fn in_binary(file: &[u8]) -> Option<Vec<Sign>> {
    let [names, data] = names_and_data(file)?;
    let mut signs: Vec<_> = names.split(|&byte| byte == 0).filter_map(closed_library).map(Sign::Calls).collect();
    if [names, data].iter().any(|section| memmem::find(section, b"nvrtcCompileProgram").is_some()) {
        signs.push(Sign::Compiles("NVRTC"));
    }
    if memmem::find(data, b"\n.visible .entry ").is_some() {
        signs.push(Sign::HoldsText);
    }
    Some(signs)
}

fn in_python(source: &str) -> Vec<Sign> {
    let sign = |module: String| {
        let is_within =
            |root: &str| module.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        COMPILING_MODULES.iter().find(|(root, _)| is_within(root)).map(|&(_, means)| Sign::Compiles(means))
    };
    source.lines().flat_map(imported).filter_map(sign).collect()
}

/// The full names of what a line of Python imports.
fn imported(line: &str) -> Vec<String> {
    let line = line.trim_start();
    let (package, list) = match line.strip_prefix("from ").and_then(|rest| rest.split_once(" import ")) {
        Some((package, list)) => (format!("{}.", package.trim()), list),
        None if line.starts_with("import ") => (String::new(), &line["import ".len()..]),
        None => return Vec::new(),
    };
    let name = |item: &str| item.trim_start_matches([' ', '(']).split([' ', ')', ';']).next().map(str::to_owned);
    let list = list.split_once('#').map_or(list, |(code, _comment)| code);
    list.split(',').filter_map(name).map(|name| format!("{package}{name}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_told_from_mentions() {
        for (line, means) in [
            ("import numpy as np, cupy as cp", "CuPy"),
            ("    from numba import (float32, cuda)", "Numba"),
            ("from triton.language import (", "Triton"),
            ("from cuda.bindings import driver, nvrtc  # both", "NVRTC"),
        ] {
            assert!(in_python(line) == [Sign::Compiles(means)], "{line}");
        }
        for line in ["# import cupy", "import warped", "from numba import njit # , cuda", "from . import triton"] {
            assert!(in_python(line).is_empty(), "{line}");
        }
    }
}
