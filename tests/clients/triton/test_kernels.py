"""Five Triton kernels against NumPy. No size is a multiple of its tile, so the masks matter."""

import numpy as np
import pytest
import triton
import triton.language as tl
from numpy.testing import assert_allclose, assert_array_equal
from without_torch import DeviceArray, Driver


@pytest.fixture(scope="module", autouse=True)
def driver():
    triton.runtime.driver.set_active(Driver())


def noise(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def unwritten(*shape, dtype=np.float32):
    return DeviceArray(np.full(shape, np.nan, dtype))


def softmax_of(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@triton.jit
def add(a, b, sums, count, TILE: tl.constexpr):
    at = tl.program_id(0) * TILE + tl.arange(0, TILE)
    inside = at < count
    tl.store(sums + at, tl.load(a + at, inside) + tl.load(b + at, inside), inside)


def test_vector_add():
    count = 100_003
    a, b, sums = noise(1, count), noise(2, count), unwritten(count)
    add[(triton.cdiv(count, 1024),)](DeviceArray(a), DeviceArray(b), sums, count, 1024)
    assert_array_equal(sums.to_host(), a + b)


@triton.jit
def softmax(rows, results, width, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(rows + at, inside, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(results + at, powers / tl.sum(powers), inside)


def test_softmax():
    rows, results = noise(3, 37, 781) * 5, unwritten(37, 781)
    softmax[(37,)](DeviceArray(rows), results, 781, 1024)
    assert_allclose(results.to_host(), softmax_of(rows.astype(np.float64)), rtol=1e-5)


@triton.jit
def layer_norm(rows, gains, biases, results, width, TILE: tl.constexpr):
    start = tl.program_id(0) * width
    sums, squares = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32)
    for first in range(0, width, TILE):
        column = first + tl.arange(0, TILE)
        part = tl.load(rows + start + column, column < width, 0.0)
        sums += part
        squares += part * part
    mean = tl.sum(sums) / width
    scale = tl.rsqrt(tl.sum(squares) / width - mean * mean + 1e-5)
    for first in range(0, width, TILE):
        column = first + tl.arange(0, TILE)
        inside = column < width
        normal = (tl.load(rows + start + column, inside) - mean) * scale
        result = normal * tl.load(gains + column, inside) + tl.load(biases + column, inside)
        tl.store(results + start + column, result, inside)


def test_layer_norm():
    rows, gains, biases, results = noise(4, 19, 1500) + 0.5, noise(5, 1500), noise(6, 1500), unwritten(19, 1500)
    layer_norm[(19,)](*map(DeviceArray, (rows, gains, biases)), results, 1500, 256)
    exact = rows.astype(np.float64)
    normal = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    assert_allclose(results.to_host(), normal * gains + biases, atol=1e-5)


@triton.jit
def product(a, b, c, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    row = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    column = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros([TILE, TILE], tl.float32)
    for first in range(0, k, STEP):
        inner = first + tl.arange(0, STEP)
        left = tl.load(a + row * k + inner[None, :], (row < m) & (inner[None, :] < k), 0.0)
        right = tl.load(b + inner[:, None] * n + column, (inner[:, None] < k) & (column < n), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(c + row * n + column, sums.to(tl.float16), (row < m) & (column < n))


def test_half_precision_matrix_product():
    # Sides that are multiples of 16 make Triton pipeline its loads with `cp.async`.
    m, n, k = 150, 208, 176
    a, b, c = noise(7, m, k, dtype=np.float16), noise(8, k, n, dtype=np.float16), unwritten(m, n, dtype=np.float16)
    kernel = product[(triton.cdiv(m, 64), triton.cdiv(n, 64))](DeviceArray(a), DeviceArray(b), c, m, n, k, 64, 32)
    assert all(instruction in kernel.asm["ptx"] for instruction in ("mma.sync", "ldmatrix", "cp.async"))
    assert_allclose(c.to_host(), a.astype(np.float64) @ b.astype(np.float64), rtol=1e-3, atol=1e-4)


@triton.jit
def causal_attention(queries, keys, values, results, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    query_at = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    query = tl.load(queries + head + query_at * WIDTH, query_at < length, 0.0)
    highest = tl.full([TILE, 1], -float("inf"), tl.float32)
    total, acc = tl.zeros([TILE, 1], tl.float32), tl.zeros([TILE, WIDTH], tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        key_at = first + tl.arange(0, TILE)
        at, inside = head + key_at[:, None] * WIDTH, key_at[:, None] < length
        scores = tl.dot(query, tl.trans(tl.load(keys + at, inside, 0.0))) * scale
        scores = tl.where(key_at[None, :] <= query_at, scores, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))
        weights, rescale = tl.exp(scores - higher), tl.exp(highest - higher)
        total = total * rescale + tl.sum(weights, 1, keep_dims=True)
        acc = tl.dot(weights.to(tl.float16), tl.load(values + at, inside, 0.0), acc * rescale)
        highest = higher
    tl.store(results + head + query_at * WIDTH, acc / total, query_at < length)


def test_attention():
    heads, length, width = 3, 150, 32
    inputs = [noise(seed, heads, length, width, dtype=np.float16) for seed in (9, 10, 11)]
    results, scale = unwritten(heads, length, width), width**-0.5
    causal_attention[(triton.cdiv(length, 64), heads)](*map(DeviceArray, inputs), results, length, scale, width, 64)
    queries, keys, values = (array.astype(np.float64) for array in inputs)
    scores = np.where(np.tri(length, dtype=bool), queries @ keys.transpose(0, 2, 1) * scale, -np.inf)
    assert_allclose(results.to_host(), softmax_of(scores) @ values, atol=2e-3)
