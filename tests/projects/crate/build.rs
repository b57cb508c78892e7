//! Asks which card there is, and builds machine code for exactly that one.

use std::env;
use std::process::Command;

fn main() {
    let smi = Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv"]).output();
    let table = String::from_utf8(smi.expect("nvidia-smi is installed").stdout).unwrap();
    let mut lines = table.lines();
    assert_eq!(lines.next(), Some("compute_cap"));
    let architecture = lines.next().expect("there is a card").replace('.', "");

    let [toolkit, out] = ["CUDA_PATH", "OUT_DIR"].map(|name| env::var(name).expect(name));
    let mut nvcc = Command::new(format!("{toolkit}/bin/nvcc"));
    nvcc.arg(format!("-gencode=arch=compute_{architecture},code=sm_{architecture}"));
    nvcc.args(["-lib", "-Xcompiler", "-fPIC", "src/squares.cu", "-o", &format!("{out}/libsquares.a")]);
    assert!(nvcc.status().expect("nvcc is installed").success());

    println!("cargo::rerun-if-changed=src/squares.cu");
    println!("cargo::rustc-link-search={out}\ncargo::rustc-link-search={toolkit}/lib64");
    println!("cargo::rustc-link-lib=static=squares\ncargo::rustc-link-lib=static=cudart_static");
    println!("cargo::rustc-link-lib=stdc++");
}
