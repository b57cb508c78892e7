//! `inspect` on wheels and folders.

use std::fs;
use std::path::Path;
use std::process::Command;

use understudy_testkit::{Nvcc, ProcessOutput, Run, understudy};

use crate::samples::Sample;

fn with_ptx() -> Vec<u8> {
    fs::read(Sample::named("vector_add").nvcc().program()).unwrap()
}

fn without_ptx() -> Vec<u8> {
    fs::read(Sample::named("vector_add").nvcc().flags(["-gencode", "arch=compute_80,code=sm_80"]).program()).unwrap()
}

fn inspect(path: &Path) -> ProcessOutput {
    understudy().arg("inspect").arg(path).run()
}

/// Inspects a package `demo` with these files as a folder and as a wheel, which must give the same report.
fn report(files: &[(&str, &[u8])]) -> ProcessOutput {
    let root = tempfile::tempdir().unwrap();
    let site = root.path().join("site");
    let wheel = root.path().join("demo-1.0-py3-none-any.whl");
    fs::create_dir_all(site.join("demo")).unwrap();
    for (name, content) in files {
        fs::write(site.join("demo").join(name), content).unwrap();
    }
    let mut zip = Command::new("python3");
    zip.current_dir(&site).args(["-m", "zipfile", "-c"]).arg(&wheel).arg("demo").run().expect_success();
    std::os::unix::fs::symlink("..", site.join("demo/loop")).unwrap();

    let [folder, wheel] = [site, wheel].map(|path| inspect(&path));
    assert_eq!((&folder.stdout, folder.status), (&wheel.stdout, wheel.status));
    wheel
}

#[test]
fn a_package_with_ptx_will_run() {
    // The padding makes it too large to unpack into memory.
    let large = [with_ptx(), vec![0; 33 << 20]].concat();
    let outcome = report(&[("_core.so", &large), ("__init__.py", b"import numpy"), ("data.bin", b"\x7fELF")]);
    let expected = "ok       demo/_core.so: 1 of 1 kernel can run\nThis will run: 1 of 1 kernel can run.\n";
    assert_eq!(outcome.expect_success().stdout, expected);
}

#[test]
fn a_package_without_ptx_is_told_so() {
    let outcome = report(&[("_core.so", &without_ptx())]);
    let parts = ["error    demo/_core.so: no PTX in 1 module (only sm_80)", "will not run", "code=compute_80"];
    assert!(outcome.status.code() == Some(1) && parts.iter().all(|part| outcome.stdout.contains(part)), "{outcome}");
}

#[test]
fn a_file_that_fails_does_not_hide_the_others() {
    let unsupported = Nvcc::new("tests/programs/missing_instruction.cu")
        .flags(["-gencode=arch=compute_90a,code=compute_90a", "-lineinfo"]);
    let unsupported = fs::read(unsupported.program()).unwrap();
    let outcome = report(&[("a\x1b[2J.so", &with_ptx()[..5000]), ("b.so", &unsupported), ("c.so", &with_ptx())]);
    let parts = ["demo/a\\u{1b}[2J.so: 1 part cannot", "partly   demo/b.so", "wgmma.fence", "in part: 2 of 3 kernels"];
    assert!(outcome.status.code() == Some(1) && parts.iter().all(|part| outcome.stdout.contains(part)), "{outcome}");
}

#[test]
fn a_package_may_compile_its_kernels_at_run_time() {
    let outcome = report(&[("ops.py", b"from numba import cuda\n")]).expect_success();
    assert!(outcome.stdout.starts_with("note     demo/ops.py: compiles kernels at run time, with Numba\nThis should"));
}

#[test]
fn a_package_without_kernels_and_a_damaged_wheel_are_refused() {
    for (file, reason) in [("ops.py", "no sign of compiling"), ("ops.cu", "only CUDA source"), ("ops.pyd", "Windows")] {
        let outcome = report(&[(file, b"")]);
        assert!(outcome.status.code() == Some(1) && outcome.stderr.contains(reason), "{outcome}");
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("cut.whl"), b"PK\x03\x04\x14\0").unwrap();
    for outcome in [dir.path().join("cut.whl"), dir.path().into()].map(|path| inspect(&path)) {
        assert!(
            outcome.status.code() == Some(1) && outcome.to_string().contains("not a well-formed wheel"),
            "{outcome}"
        );
    }
}
