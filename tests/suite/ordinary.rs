//! Input as people and their editors write it works like clean input.

use std::fs;
use std::process::Command;

use cuda_types::*;
use understudy_testkit::{Driver, Product, Run, check, isolated, understudy, with_test_settings};

use crate::samples::Sample;

/// The same text as it may be saved. `comment` starts a line that means nothing. No line changes its number.
fn variants(text: &str, comment: &str) -> Vec<Vec<u8>> {
    let ending_in = |letters: &[u8]| [text.as_bytes(), comment.as_bytes(), letters].concat();
    vec![
        text.replace('\n', "\r\n").into(),
        format!("\u{feff}{text}").into(),
        text.replace(' ', "\t").replace('\n', " \t\n").into(),
        text.trim_end().into(),
        ending_in(" größe 漢字".as_bytes()),
        ending_in(b" gr\xf6\xdfe in Latin-1\n"),
    ]
}

#[test]
fn ptx_means_the_same_however_it_was_saved() {
    let built = Sample::named("vector_add").nvcc().build(Product::Ptx);
    let text = fs::read_to_string(built).unwrap() + ".file 1 \"C:\\\\Zoë/größe.cu\"\n";
    let dir = tempfile::tempdir().unwrap();
    let lowered = |bytes: &[u8]| {
        let file = dir.path().join("größe und 漢字.ptx");
        fs::write(&file, bytes).unwrap();
        understudy().args(["compile", "--emit", "ir"]).arg(&file).run().expect_success().stdout
    };
    let clean = lowered(text.as_bytes());
    assert!(clean.contains("vector_add"));
    for variant in variants(&text, "//") {
        assert_eq!(lowered(&variant), clean);
    }
}

#[test]
fn the_library_loads_such_ptx_if_it_is_ascii_from_memory_and_from_a_file() {
    let cu = Driver::ours();
    let dir = tempfile::tempdir().unwrap();
    cu.enter();
    let file = dir.path().join("größe und 漢字.ptx");
    for variant in variants(".version 7.0\n.target sm_75\n.address_size 64\n.entry k() { ret; // done\n}\n", "//") {
        fs::write(&file, &variant).unwrap();
        let [text, path] = [&variant[..], file.as_os_str().as_encoded_bytes()].map(|bytes| [bytes, &[0]].concat());
        let mut modules = [CUmodule::NULL; 2];
        // SAFETY: the strings end in a NUL, and each result is a live local.
        unsafe {
            // NVIDIA's assembler takes only ASCII.
            let expected = if variant.is_ascii() { CUDA_SUCCESS } else { CUDA_ERROR_INVALID_PTX };
            assert_eq!(cu.cuModuleLoadData(&mut modules[0], text.as_ptr().cast()), expected);
            assert_eq!(cu.cuModuleLoad(&mut modules[1], path.as_ptr().cast()), expected);
            for module in modules.into_iter().filter(|_| expected == CUDA_SUCCESS) {
                check(cu.cuModuleGetFunction(&mut CUfunction::default(), module, c"k".as_ptr()));
            }
        }
    }
}

#[test]
fn suppressions_mean_the_same_however_they_were_saved() {
    let program = crate::checks::program("kernels");
    let dir = tempfile::tempdir().unwrap();
    for variant in variants("memory: fill_k<*>\nrace: größe/\n", "#") {
        fs::write(dir.path().join("bekannte Fälle"), variant).unwrap();
        let mut run = understudy();
        run.current_dir(&dir).args(["run", "--check", "--suppressions", "bekannte Fälle"]).arg(&program);
        assert_eq!(run.args(["write_past_end", "bug"]).run().expect_success().stderr, "");
    }
}

#[test]
fn folders_may_have_spaces() {
    let sample = Sample::named("vector_add");
    let root = tempfile::Builder::new().prefix("my földer ").tempdir().unwrap();
    let program = sample.nvcc().program();
    let path = |name| root.path().join(name);
    understudy().arg("install").arg(path("the driver")).run().expect_success();
    let mut bare = Command::new(&program);
    with_test_settings(&mut bare).env("LD_LIBRARY_PATH", path("the driver")).env("UNDERSTUDY_ENGINE", "jit");
    sample.judge(bare.env("UNDERSTUDY_CACHE_DIR", path("a cache")).run());
    assert_eq!(fs::read_dir(path("a cache/kernels")).unwrap().count(), 1);

    let mut run = Command::new(path("the driver/understudy"));
    with_test_settings(&mut run).current_dir(&root).env("TMPDIR", root.path());
    run.args([
        "run",
        "--require-gpu-use",
        "--cache-dir",
        "a cache",
        "--report",
        "a report.sarif",
        "--trace=a trace.txt",
    ]);
    let outcome = run.arg(&program).run().expect_success();
    assert_eq!([outcome.stdout, outcome.stderr], ["ok\n", "understudy: 1 kernel launched, 0 refused\n"]);
    for (name, word) in [("a report.sarif", "\"results\""), ("a trace.txt", "cuLaunchKernel")] {
        assert!(fs::read_to_string(path(name)).unwrap().contains(word), "{name}");
    }
}

#[test]
fn options_may_be_typed_in_any_usual_way() {
    let described = |[memory, cc, backend]: [&str; 3]| {
        let mut run = understudy();
        run.args(["run", "--memory", memory, "--cc", cc, "--backend", backend]);
        run.args(["nvidia-smi", "--query-gpu=memory.total,compute_cap", "--format=csv,noheader"]).run().stdout
    };
    for options in [["8G", "sm_75", "CPU"], ["8gb", "7.5", "cpu"], ["8 GiB", "75", "Cpu"]] {
        assert_eq!(described(options), "8192 MiB, 7.5\n");
    }
}

#[test]
fn visible_devices_are_chosen_and_ordered() {
    for (list, buses) in [("2,0", &[3, 1][..]), (" 1", &[2]), ("0,7,1", &[1])] {
        // SAFETY: each result is a live local.
        isolated(&[("UNDERSTUDY_DEVICES", "3"), ("CUDA_VISIBLE_DEVICES", list)], || unsafe {
            let cu = Driver::ours();
            let mut count = 0;
            let mut bus = 0;
            cu.enter();
            check(cu.cuDeviceGetCount(&mut count));
            let bus_of = |device| {
                check(cu.cuDeviceGetAttribute(&mut bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
                bus
            };
            assert_eq!((0..count).map(bus_of).collect::<Vec<_>>(), buses);
        });
    }
}
