//! Builds C++ programs for Windows, once for each content.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, Tool, built, repository};

/// With POSIX threads, without which this version has no `std::thread`.
pub const GXX: &str = "x86_64-w64-mingw32-g++-posix";
const DLLTOOL: &str = "x86_64-w64-mingw32-dlltool";

macro_rules! names {
    ($($symbol:ident $columns:tt $parameters:tt;)*) => { &[$(stringify!($symbol)),*] };
}

const ENTRY_POINTS: &[&str] = cuda_types::entry_points!(names);

/// How a program is linked to CUDA.
#[derive(Clone, Copy, Debug)]
pub enum Binding {
    /// It does not use it.
    None,
    /// It imports `nvcuda.dll`.
    Imported,
    /// It loads `nvcuda.dll` as `tests/windows/loading.cpp` describes.
    Loaded,
    /// It imports NVIDIA's runtime of this major version.
    Runtime(u32),
}

/// The DLL of NVIDIA's runtime 11, 12 or 13.
pub fn runtime(version: u32) -> PathBuf {
    Tool::WindowsCudart.prefix().join(match version {
        11 => "11/nvidia/cuda_runtime/bin/cudart64_110.dll",
        12 => "12/nvidia/cuda_runtime/bin/cudart64_12.dll",
        _ => "13/nvidia/cu13/bin/x86_64/cudart64_13.dll",
    })
}

/// One build by MinGW.
pub struct Mingw {
    sources: Vec<PathBuf>,
    flags: Vec<String>,
}

impl Mingw {
    /// A relative source starts at the root of the repository. The first gives the program its name.
    pub fn new(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        Self { sources: sources.into_iter().map(|source| repository().join(source)).collect(), flags: Vec::new() }
    }

    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    fn object(&self, source: &PathBuf) -> PathBuf {
        built::once(&format!("{GXX} {:?}", self.flags), std::slice::from_ref(source), "o", |output| {
            let mut compile = Command::new(GXX);
            compile.args(["-c", "-std=c++17", "-isystem"]).arg(Tool::Cuda13.prefix().join("include"));
            compile.args(&self.flags).arg(source).arg("-o").arg(output).run().expect_success();
        })
    }

    pub fn program(&self, binding: Binding) -> PathBuf {
        let mut inputs: Vec<_> = self.sources.iter().map(|source| self.object(source)).collect();
        match binding {
            Binding::Loaded => inputs.push(repository().join("tests/windows/loading.cpp")),
            Binding::Runtime(version) => inputs.push(runtime(version)),
            Binding::None | Binding::Imported => {}
        }
        built::once(&format!("{binding:?} {:?} {ENTRY_POINTS:?}", self.flags), &inputs, "exe", |output| {
            let dir = tempfile::tempdir().expect("a temporary folder");
            let write = |name, text: String| fs::write(dir.path().join(name), text).expect("it is writable");
            let mut link = Command::new(GXX);
            link.current_dir(&dir).args(["-static", "-s", "-I."]).args(&self.flags);
            // `-static` would refuse a DLL.
            link.arg("-Wl,--push-state,-Bdynamic").args(&inputs).arg("-Wl,--pop-state");
            write("entry_points.h", ENTRY_POINTS.iter().map(|name| format!("ENTRY_POINT({name})\n")).collect());
            if let Binding::Imported = binding {
                write("nvcuda.def", format!("LIBRARY nvcuda.dll\nEXPORTS\n{}\n", ENTRY_POINTS.join("\n")));
                let mut import = Command::new(DLLTOOL);
                import.current_dir(&dir).args(["-d", "nvcuda.def", "-l", "nvcuda.a"]).run().expect_success();
                link.arg("nvcuda.a");
            }
            link.arg("-o").arg(output).run().expect_success();
        })
    }
}
