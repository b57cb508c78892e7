//! A stand-in for `LLVM-C.dll` under Wine, which passes each call on to Linux's LLVM.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use crate::{Run, built, repository};

pub const WINEGCC: &str = "winegcc";

fn ask_llvm(question: &str) -> String {
    let private = env::var_os("LLVM_SYS_221_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin/llvm-config"));
    let mut configs = private.into_iter().chain(["llvm-config-22", "llvm-config"].map(PathBuf::from));
    let answer = configs.find_map(|config| Command::new(config).arg(question).output().ok());
    String::from_utf8_lossy(&answer.expect("LLVM is not installed: run `cargo xtask setup`").stdout).trim().into()
}

pub fn library() -> PathBuf {
    let sources = ["tests/windows/llvm_bridge.c", "src/sys/windows/llvm.txt"].map(|file| repository().join(file));
    let libraries = ask_llvm("--libdir");
    built::once(&libraries, &sources, "so", |output| {
        let mut symbols = Command::new("nm");
        symbols.args(["--dynamic", "--defined-only", "--format=just-symbols", "--without-symbol-versions"]);
        let symbols = symbols.arg(format!("{libraries}/libLLVM-22.so")).run().expect_success().stdout;
        let wanted = fs::read_to_string(&sources[1]).expect("the list is in the repository");
        let mut exports = String::new();
        let mut functions = String::new();
        let names = wanted.split([' ', ',', '\n']).chain(["LLVMGetVersion"]).collect::<Vec<_>>();
        for name in symbols.lines().filter(|symbol| names.contains(symbol)) {
            writeln!(exports, "@ cdecl {name}() bridge_{name}").expect("a string takes any text");
            writeln!(functions, "BRIDGE({name})").expect("a string takes any text");
        }
        let dir = tempfile::tempdir().expect("a temporary folder");
        for (name, text) in [("LLVM-C.spec", exports), ("functions.h", functions)] {
            fs::write(dir.path().join(name), text).expect("it is writable");
        }
        let mut build = Command::new(WINEGCC);
        build.current_dir(&dir).args(["-m64", "-shared", "-I.", "-o", "LLVM-C.dll", "LLVM-C.spec"]).arg(&sources[0]);
        build
            .args([format!("-L{libraries}"), format!("-Wl,-rpath,{libraries}")])
            .arg("-lLLVM-22")
            .run()
            .expect_success();
        fs::copy(dir.path().join("LLVM-C.dll.so"), output).expect("winegcc wrote the library");
    })
}
