//! AMD's real HIP runtime over our stand-in for the HSA runtime, which is in `tests/hip`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::{Nvcc, Tool, command, files_in, lock};

/// The targets that the HIP back end is tested on.
pub const TARGETS: [&str; 5] = ["gfx1030", "gfx1100", "gfx1201", "gfx90a", "gfx942"];

/// Whether `EVERY_TARGET` asks for the slow tests in full: on all of [`TARGETS`], and with all their cases.
pub fn is_thorough() -> bool {
    std::env::var_os("EVERY_TARGET").is_some()
}

pub fn library() -> PathBuf {
    Tool::Hip.prefix().join("lib/libamdhip64.so.6")
}

/// What `LD_PRELOAD` needs. HIP was built against a newer C++ library than a program may bring.
pub fn preload() -> String {
    let include = format!("-I{}", Tool::Hip.prefix().join("include").display());
    let flags = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "-O1", &include];
    let stand_in = Nvcc::of_all(files_in("tests/hip/hsa", "cpp")).flags(flags).program();
    format!("{} {}", Tool::Hip.prefix().join("lib/libstdc++.so.6").display(), stand_in.display())
}

/// A folder for this build of the command, with a compiler that keeps a copy of each request for the executor.
fn folder() -> PathBuf {
    let command = command();
    let all = command.with_file_name("test-hip");
    let built = fs::metadata(&command).and_then(|file| file.modified()).expect("the command has been built");
    let dir = all.join(built.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos().to_string());
    let _lock = lock(&all).expect("the target folder is writable");
    if !dir.join("compiler").exists() {
        let _ = fs::remove_dir_all(&all);
        let script = "#!/bin/sh\nhere=${0%/*}\ntee \"$(mktemp \"$here/requests/XXXXXXXX\")\" | \"$here/../../understudy\" \"$@\"\n";
        fs::create_dir_all(dir.join("requests"))
            .and_then(|()| fs::write(dir.join("compiler"), script))
            .and_then(|()| fs::set_permissions(dir.join("compiler"), fs::Permissions::from_mode(0o755)))
            .expect("the target folder is writable");
    }
    dir
}

/// The variables that put a program on the HIP back end, with a GPU of this target.
pub fn variables(target: &str) -> Vec<(&'static str, String)> {
    let dir = folder();
    let text = |path: PathBuf| path.display().to_string();
    vec![
        ("LD_PRELOAD", preload()),
        ("UNDERSTUDY_BACKEND", "hip".into()),
        ("UNDERSTUDY_HIP_LIBRARY", text(library())),
        ("UNDERSTUDY_COMPILER", text(dir.join("compiler"))),
        ("UNDERSTUDY_CACHE_DIR", text(dir.join("cache"))),
        // HIP spreads streams over four queues by default, and which of them hold one another up is then chance.
        ("GPU_MAX_HW_QUEUES", "64".into()),
        ("HSA_STAND_IN_GPU", target.into()),
        ("HSA_STAND_IN_REQUESTS", text(dir.join("requests"))),
        ("HSA_STAND_IN_EXECUTOR", text(command().with_file_name("deps/libunderstudy_test_gpu.so"))),
    ]
}
