//! The hook through which Python comes to run PyTorch's operators on the CPU. None of this needs PyTorch, whose tests
//! are run by `cargo xtask conformance torch`.

use std::fs;
use std::path::Path;

use understudy_testkit::{Run, files_in, understudy};

/// A stub that claims to be PyTorch for CUDA and has nothing else, so that the hook fails on it with a message.
const STUB_TORCH: &str = "__version__ = '0.1'\nclass version:\n    cuda = '13.0'\n";

/// What the script writes to its two streams, with `files` as the user's own modules.
fn python(files: &[(&str, &str)], script: &str) -> (String, String) {
    let modules = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(modules.path().join(name), text).unwrap();
    }
    let mut run = understudy();
    let outcome = run.env("PYTHONPATH", modules.path()).args(["run", "python3", "-c", script]).run().expect_success();
    (outcome.stdout, outcome.stderr)
}

fn hook_folder(backend: &str) -> Option<String> {
    let mut env = understudy();
    let set = env.env_remove("PYTHONPATH").args(["env", "--format=plain", "--backend", backend]).run().expect_success();
    set.stdout.lines().find_map(|line| line.strip_prefix("PYTHONPATH=")).map(str::to_owned)
}

#[test]
fn the_hook_imports_no_pytorch_and_leaves_the_search_path_as_it_was() {
    let script = "import sys; print('torch' in sys.modules, any('understudy-python' in it for it in sys.path))";
    assert_eq!(python(&[("torch.py", STUB_TORCH)], script), ("False False\n".into(), String::new()));
}

#[test]
fn the_users_own_sitecustomize_still_runs() {
    let own = [("sitecustomize.py", "print('mine')\nanswer = 42\n")];
    assert_eq!(python(&own, "import sitecustomize; print(sitecustomize.answer)"), ("mine\n42\n".into(), String::new()));
    let (_, complaint) = python(&[("sitecustomize.py", "import no_such_module\n")], "pass");
    assert!(complaint.contains("no_such_module"), "{complaint}");
}

#[test]
fn a_child_that_imports_pytorch_is_hooked_on_the_cpu_back_end_only() {
    let child = |backend: &str| {
        let imports = "import importlib.util; importlib.util.find_spec('torch'); import torch; print('imported')";
        let script = format!(
            "import os, subprocess, sys; os.environ['UNDERSTUDY_BACKEND'] = '{backend}'\n\
             subprocess.run([sys.executable, '-c', {imports:?}])"
        );
        python(&[("torch.py", STUB_TORCH)], &script)
    };
    let (printed, complaint) = child("cpu");
    assert_eq!(printed, "imported\n");
    assert!(complaint.starts_with("understudy: the CUDA operators of PyTorch 0.1 cannot run"), "{complaint}");
    for backend in ["hip", "nvidia"] {
        assert_eq!(child(backend), ("imported\n".into(), String::new()));
        assert_eq!(hook_folder(backend), None);
    }
}

#[test]
fn a_pytorch_without_cuda_is_left_alone() {
    let script = "import torch; print([name for name in dir(torch) if 'understudy' in name])";
    assert_eq!(python(&[("torch.py", "")], script), ("[]\n".into(), String::new()));
}

#[test]
fn the_command_carries_every_file() {
    let copy = Path::new(&hook_folder("cpu").unwrap()).join("_understudy_torch");
    for source in files_in("python/understudy/torch", "py").iter().filter(|it| !it.ends_with("_sitecustomize.py")) {
        let carried = fs::read(copy.join(source.file_name().unwrap())).ok();
        assert!(carried == fs::read(source).ok(), "src/pytorch.rs does not list {source:?}");
    }
}
