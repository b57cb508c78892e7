"""The options for pytest, each tried on a small suite in a new process."""

from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

MIXED = """
import subprocess, sys, unittest
import pytest
from by_ctypes import *

LACKING = ptx("wgmma.fence.sync.aligned")

@pytest.fixture(scope="module")
def loaded():
    answer_of(LACKING)

def test_passes():
    assert answer_of(ptx("membar.gl")) == 42

def test_instruction():
    answer_of(LACKING)

class TestSameInstruction(unittest.TestCase):
    def test_again(self):
        answer_of(LACKING)

def test_fixture(loaded): pass
def test_same_fixture(loaded): pass

def test_child():
    script = "from by_ctypes import *; start(); call('cuGraphicsUnregisterResource', None)"
    subprocess.run([sys.executable, "-c", script], check=True)

def test_copes():
    with pytest.raises(RuntimeError):
        answer_of(LACKING)

def test_wrong_answer():
    assert answer_of(ptx("membar.gl")) == 43

def test_invalid_ptx():
    answer_of(ptx("} not PTX"))

@pytest.mark.xfail
def test_expected():
    answer_of(LACKING)
"""


@pytest.fixture(autouse=True)
def helper(pytester):
    pytester.makepyfile(by_ctypes=Path(__file__).with_name("by_ctypes.py").read_text())


def test_nothing_happens_without_an_option(pytester):
    pytester.makepyfile(
        """
        import os
        def test_alone():
            assert "UNDERSTUDY_COMPILER" not in os.environ and "libcuda" not in open("/proc/self/maps").read()
        """
    )
    result = pytester.runpytest_subprocess("-q")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*understudy*")


def test_the_option_comes_before_conftest_and_skips_nothing(pytester):
    pytester.makeini("[pytest]\naddopts = --understudy")
    pytester.makeconftest("import by_ctypes; by_ctypes.start()")
    pytester.makepyfile(test_mixed=MIXED)
    pytester.runpytest_subprocess().assert_outcomes(passed=2, failed=5, errors=2, xfailed=1)


def test_a_conftest_may_name_the_plugin(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeconftest("pytest_plugins = ['understudy.pytest_plugin']")
    pytester.makepyfile("import by_ctypes\ndef test_starts(): by_ctypes.start()")
    pytester.runpytest_subprocess("--understudy").assert_outcomes(passed=1)


@pytest.mark.parametrize("workers", ["0", "2"])
def test_only_what_is_unsupported_is_skipped_and_counted(pytester, workers):
    pytester.makepyfile(test_mixed=MIXED, test_on_import="from test_mixed import *; answer_of(LACKING)")
    result = pytester.runpytest_subprocess("--understudy-skip-unsupported", "-n", workers)
    result.assert_outcomes(passed=2, skipped=6, failed=2, xfailed=1)
    result.stdout.fnmatch_lines(
        [
            "*understudy: 6 skipped as unsupported*",
            "    5 kernel `answer` cannot run: *wgmma.fence*",
            "    1 *cuGraphicsUnregisterResource* is not supported",
            "FAILED *",
        ]
    )


def test_a_clients_own_probing_excuses_nothing_and_a_closed_library_does(pytester):
    pytester.makepyfile(
        """
        import numpy as np
        from by_ctypes import *
        from numba import cuda

        def test_wrong_answer():
            values = cuda.to_device(np.zeros(1))
            cuda.jit(lambda values: None)[1, 1](values)
            assert values.copy_to_host()[0] == 1

        def test_closed_library():
            call("cuGetExportTable", byref(c_void_p()), bytes(16))
        """
    )
    result = pytester.runpytest_subprocess("--understudy-skip-unsupported")
    result.assert_outcomes(failed=1, skipped=1)
    result.stdout.fnmatch_lines(["    1 *closed libraries are not supported", "FAILED *test_wrong_answer*"])


def test_a_failure_to_activate_is_a_usage_error(pytester, monkeypatch):
    monkeypatch.setenv("UNDERSTUDY_ENGINE", "fast")
    result = pytester.runpytest_subprocess("--understudy")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: *use auto, jit or interpreter"])
