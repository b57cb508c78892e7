//! NVML and `nvidia-smi`, as the programs and scripts that look for a GPU meet them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use understudy_testkit::{Run, Tool, repository, understudy, with_test_settings};

/// Asserts that `printed` is what NVIDIA's gave, which follows a line that names the card.
#[track_caller]
fn is_as_recorded(printed: &str, name: &str) {
    let recorded = fs::read_to_string(repository().join("tests/nvml").join(name)).unwrap();
    let recorded = recorded.split_once('\n').unwrap().1;
    let difference = printed.lines().zip(recorded.lines()).enumerate().find(|(_, (ours, theirs))| ours != theirs);
    assert_eq!(difference, None, "in {name}");
    assert_eq!(printed, recorded);
}

fn smi(settings: &str, arguments: &str) -> String {
    let mut run = understudy();
    run.arg("run").args(settings.split_whitespace()).arg("nvidia-smi").args(arguments.split_whitespace());
    run.run().expect_success().stdout
}

#[test]
fn a_program_linked_against_nvml_gets_nvidias_answers() {
    let dir = tempfile::tempdir().unwrap();
    let mut build = understudy();
    build.current_dir(&dir).args(["run", "g++"]).arg(repository().join("tests/nvml/nvml_calls.cpp"));
    build.arg("-I").arg(Tool::Nvml.prefix().join("nvidia/cu13/include")).arg("-lnvidia-ml").run().expect_success();
    let outcome = understudy().arg("run").arg(dir.path().join("a.out")).run().expect_success();
    is_as_recorded(&outcome.stdout, "nvml_calls.txt");
}

#[test]
fn nvml_exports_every_function_of_its_header_and_nothing_of_another_library() {
    let script = r#"nm --dynamic --defined-only "${LD_LIBRARY_PATH%%:*}/libnvidia-ml.so.1""#;
    let symbols = understudy().args(["run", "sh", "-c", script]).run().expect_success().stdout;
    let exported: BTreeSet<_> = symbols.lines().filter_map(|line| line.split(' ').next_back()).collect();
    assert!(exported.iter().all(|name| name.starts_with("nvml")), "{exported:?}");

    let header = fs::read_to_string(Tool::Nvml.prefix().join("nvidia/cu13/include/nvml.h")).unwrap();
    let declared = header.split("nvmlReturn_t DECLDIR ").skip(1).filter_map(|rest| rest.split('(').next());
    let (present, missing): (Vec<_>, Vec<_>) = declared.map(str::trim).partition(|name| exported.contains(name));
    assert!(present.len() > 300 && missing.is_empty(), "{missing:?}");
}

#[test]
fn pynvml_agrees_with_the_driver() {
    let mut run = understudy();
    run.env("PYTHONPATH", Tool::Nvml.prefix()).args(["run", "--devices", "3", "--memory", "1GiB", "--cc", "7.5"]);
    run.arg("python3").arg(repository().join("tests/nvml/agreement.py")).run().expect_success();
}

#[test]
fn nvidia_smi_gives_nvidias_headers_errors_and_statuses() {
    let outcome = understudy().args(["run", "sh"]).arg(repository().join("tests/nvml/smi_calls.sh")).run();
    is_as_recorded(&outcome.expect_success().stdout, "smi_calls.txt");
}

#[test]
fn nvidia_smi_describes_the_devices_of_the_settings() {
    let settings = "--devices 2 --memory 3GiB --cc 8.9";
    let uuid = "GPU-556e6465-7273-7475-6479-000000000001";
    assert!(smi(settings, "-L").ends_with(&format!(")\nGPU 1: Understudy CPU (UUID: {uuid})\n")));
    for id in ["1", uuid, "0000:02:00.0"] {
        let query =
            format!("-i {id} --query-gpu=index,count,pci.bus_id,compute_cap,memory.free,power.draw --format=csv");
        assert!(smi(settings, &query).ends_with("[W]\n1, 2, 00000000:02:00.0, 8.9, 3072 MiB, [N/A]\n"));
    }
    assert_eq!(smi(settings, "--query-gpu=memory.total --format=csv,noheader,nounits"), "3072\n3072\n");

    let table = smi(settings, "");
    assert!(table.contains("| NVIDIA-SMI 615.00.00              Driver Version: 615.00.00      CUDA Version: 13.4 "));
    assert_eq!(table.matches("|       0MiB /   3072MiB |").count(), 2, "{table}");
    assert!(table.lines().skip(1).all(|line| line.is_empty() || line.len() == 91), "{table}");

    let memory = smi(settings, "-q -d memory -i 0");
    let total = "    FB Memory Usage\n        Total                                          : 3072 MiB\n";
    assert!(memory.contains(&format!("\nGPU 00000000:01:00.0\n{total}")) && !memory.contains("UUID"), "{memory}");
}

#[test]
fn nvidia_smi_writes_xml_that_parses() {
    let read = "import sys, xml.etree.ElementTree as tree; log = tree.parse(sys.stdin); \
                print(log.findtext('cuda_version'), [found.text for found in log.findall('gpu/fb_memory_usage/total')])";
    for (arguments, expected) in [("-q -x", "13.4 ['2048 MiB', '2048 MiB']\n"), ("--query -u -x", "13.4 []\n")] {
        let xml = smi("--devices 2 --memory 2G", arguments);
        let outcome =
            Command::new("python3").args(["-c", read]).run_with(xml.as_bytes(), understudy_testkit::TIME_LIMIT);
        assert_eq!(outcome.expect_success().stdout, expected);
    }
}

#[test]
fn an_installed_nvidia_smi_works_by_itself_and_refuses_what_needs_a_card() {
    let dir = tempfile::tempdir().unwrap();
    understudy().arg("install").arg(dir.path()).run().expect_success();
    let call = |devices, argument| {
        let mut smi = Command::new(dir.path().join("nvidia-smi"));
        let outcome = with_test_settings(&mut smi).env("UNDERSTUDY_DEVICES", devices).arg(argument).run();
        (outcome.status.code().unwrap(), outcome.stdout)
    };
    assert!(matches!(call("1", "-L"), (0, text) if text.starts_with("GPU 0: ")));
    assert!(matches!(call("1", "--gpu-reset"), (3, text) if text.contains("not supported")));
    assert!(matches!(call("none", "-L"), (255, text) if text.contains("UNDERSTUDY_DEVICES")));
}
