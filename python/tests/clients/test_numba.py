"""A user's tests of numba-cuda kernels, which know nothing of Understudy."""

import multiprocessing

import numpy as np
from numba import cuda


@cuda.jit
def square(values):
    at = cuda.grid(1)
    if at < values.size:
        values[at] *= values[at]


def squares(count):
    values = cuda.to_device(np.arange(count))
    square.forall(count)(values)
    return values.copy_to_host().tolist()


def test_a_kernel():
    assert squares(1000) == [n * n for n in range(1000)]


def test_a_kernel_in_a_child_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(squares, [5]) == [0, 1, 4, 9, 16]
