"""`activate()`, in a new interpreter each time."""

import subprocess
import sys
from pathlib import Path

import pytest
import understudy

PRELUDE = "import ctypes, os, subprocess, sys, understudy; from by_ctypes import *\n"
COMMAND = Path(understudy.__file__).parents[1] / "bin/understudy"


def printed(script, *launcher):
    command = [*launcher, sys.executable, "-c", PRELUDE + script]
    run = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


def refusal(before, settings="", *launcher):
    """The error, provided that the environment is as it was."""
    script = f"""{before}
variables = dict(os.environ)
try:
    understudy.activate({settings})
except understudy.ActivationError as error:
    assert os.environ == variables
    print(type(error).__name__, error)"""
    return printed(script, *launcher)


def test_importing_changes_nothing():
    assert printed("print('LD_PRELOAD' in os.environ, 'libcuda' in open('/proc/self/maps').read())") == "False False\n"


def test_the_variables_are_those_of_run(monkeypatch):
    monkeypatch.setenv("LIBRARY_PATH", "/it's\na \"$folder\udcff")
    show = "print(ascii(sorted(os.environ.items())))"
    activated = printed(f"understudy.activate(cc=7.5, perf_map=False, threads=None); {show}")
    assert activated == printed(show, COMMAND, "run", "--cc=7.5", "--perf-map=off")


def test_every_name_leads_to_one_driver_and_one_nvml():
    script = """understudy.activate(devices=3)
start()
call("nvmlInit_v2", library="libnvidia-ml.so.1")
count = ctypes.c_int()
call("nvmlDeviceGetCount_v2", ctypes.byref(count), library="libnvidia-ml.so")
print(devices("libcuda.so"), devices("libcuda.so.1"), count.value)"""
    assert printed(script) == "3 3 3\n"


def test_a_cubin_from_nvrtc_runs():
    source = b'extern "C" __global__ void answer(int *result) { *result = 6 * 7; }'
    assert printed(f"understudy.activate(engine='jit'); print(answer_of(cubin({source})))") == "42\n"


def test_children_are_on_the_driver_too():
    script = """understudy.activate(devices=2)
if os.fork() == 0:
    start(); print(devices(), flush=True); os._exit(0)
os.wait()
subprocess.run([sys.executable, "-c", "from by_ctypes import *; start(); print(devices())"])
subprocess.run("nvidia-smi -L | wc -l", shell=True)"""
    assert printed(script) == "2\n2\n2\n"


def test_it_may_be_repeated_and_settings_may_change_until_the_driver_starts():
    script = """understudy.activate(devices=2); understudy.activate(devices=4); start()
variables = dict(os.environ)
understudy.activate(); understudy.activate(devices=4)
print(devices(), os.environ == variables)"""
    assert printed(script) == "4 True\n"
    error = refusal("understudy.activate(); start()", "devices=2")
    assert error.startswith("TooLateError it is too late to set UNDERSTUDY_DEVICES=2")


def test_it_keeps_another_installation_that_is_active(tmp_path):
    subprocess.run([COMMAND, "install", tmp_path], check=True, capture_output=True)
    script = "start(); variables = dict(os.environ); understudy.activate(); print(devices(), os.environ == variables)"
    assert printed(script, tmp_path / "understudy", "run", "--devices=2") == "2 True\n"


@pytest.mark.parametrize(
    ("before", "cause"),
    [("ctypes.CDLL(NVRTC)", "libnvrtc.so.13"), ("import numba.cuda", "imported numba.cuda")],
)
def test_it_says_when_it_is_too_late(before, cause):
    error = refusal(before)
    assert error.startswith("TooLateError") and cause in error and "understudy run" in error


def test_it_never_joins_another_driver(tmp_path):
    other = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "/dev/null", "-o", other], check=True)
    assert f"already loaded {other}" in refusal(f"ctypes.CDLL('{other}')")
    # One that is only on the search path is passed over.
    (tmp_path / "libcuda.so").symlink_to(other)
    script = "understudy.activate(); start(); print(devices('libcuda.so'))"
    assert printed(script, "env", f"LD_LIBRARY_PATH={tmp_path}") == "1\n"


def test_a_bad_setting_is_named():
    assert "use auto, jit or interpreter" in refusal("", "engine='fast'")
    assert "--colour" in refusal("", "colour='red'")
