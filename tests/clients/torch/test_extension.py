"""A `CUDAExtension` that is built and tested in the usual way."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

SOURCES = Path(__file__).with_name("extension")
TOOLKIT = Path(sysconfig.get_path("platlib")) / "nvidia/cu13"
UNDERSTUDY = os.environ["UNDERSTUDY_COMPILER"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Built for machine code alone, as a project's own settings may ask."""
    folder = shutil.copytree(SOURCES, tmp_path_factory.mktemp("build") / "swish")
    # NVIDIA's wheel lacks the name that a linker looks for.
    (folder / "libcudart.so").symlink_to(TOOLKIT / "lib/libcudart.so.13")
    variables = {"CUDA_HOME": str(TOOLKIT), "TORCH_CUDA_ARCH_LIST": "8.0", "LDFLAGS": f"-L{folder}"}
    variables["PATH"] = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    subprocess.run([sys.executable, "setup.py", "build_ext", "-i"], cwd=folder, env=os.environ | variables, check=True)
    [file] = folder.glob("swish*.so")
    torch.ops.load_library(file)
    return file


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return torch.ops.swish.forward(x)

    @staticmethod
    def backward(context, gradient):
        return torch.ops.swish.backward(*context.saved_tensors, gradient)


def test_it_matches_pytorch(library):
    x = torch.randn(300, 70, dtype=torch.float64, device="cuda", requires_grad=True)
    ours, theirs = Swish.apply(x.T), torch.nn.functional.silu(x.T)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))


def test_gradcheck(library):
    x = torch.randn(4, 5, dtype=torch.float64, device="cuda", requires_grad=True)
    assert torch.autograd.gradcheck(Swish.apply, x)


def test_operators_keep_their_place_among_a_streams_kernels(library):
    expected = torch.randn(200_000, dtype=torch.float64)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = expected.cuda()
        for _ in range(4):
            x, expected = torch.ops.swish.forward(x).add_(1), torch.nn.functional.silu(expected) + 1
        assert_close(x.cpu(), expected)


def checked(library, script):
    script = f"import torch; torch.ops.load_library({str(library)!r})\n{script}"
    return subprocess.run([UNDERSTUDY, "run", "--check", sys.executable, "-c", script], capture_output=True, text=True)


def test_check_names_the_line_of_an_overrun(library):
    run = checked(library, "torch.ops.swish.overrun(torch.zeros(100, dtype=torch.float64, device='cuda')).cpu()")
    lines = (SOURCES / "swish.cu").read_text().splitlines()
    [line] = [number for number, text in enumerate(lines, 1) if "one too many" in text]
    assert run.returncode == 1 and "out-of-bounds" in run.stderr and f"swish.cu:{line} " in run.stderr, run.stderr


def test_check_knows_what_operators_have_set(library):
    script = """x = torch.randn(30, 7, dtype=torch.float64, device="cuda").T
torch.testing.assert_close(torch.ops.swish.forward(x * 2), torch.nn.functional.silu(x * 2))
print("right", flush=True)
half_set = torch.empty(100, dtype=torch.float64, device="cuda")
half_set[:50] = 1
torch.ops.swish.backward(half_set, half_set).cpu()"""
    run = checked(library, script)
    findings = run.stderr.split("understudy: error: ")[1:]
    assert run.stdout == "right\n" and findings, run.stderr
    for finding in findings:
        assert all(part in finding for part in ("uninitialised-read", "backward_kernel", "at offset 400 ")), finding
