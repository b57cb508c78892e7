"""Run by many workers at once, which all need the same kernel."""

import ctypes
import os

import pytest


@pytest.mark.parametrize("_repeat", range(16))
def test_answer(_repeat: int) -> None:
    assert ctypes.CDLL(os.environ["KERNELS"]).answer() == 42
