"""A user's tests with CuPy, which know nothing of Understudy."""

import cupy as cp


def test_an_expression():
    assert (cp.arange(5) ** 2).tolist() == [0, 1, 4, 9, 16]


def test_a_raw_kernel():
    values = cp.empty(4, cp.int32)
    kernel = cp.RawKernel('extern "C" __global__ void count(int *out) { out[threadIdx.x] = threadIdx.x; }', "count")
    kernel((1,), (4,), (values,))
    assert values.tolist() == [0, 1, 2, 3]
