"""Triton kernels, tested as their authors test them: tuned, on random CUDA tensors, against PyTorch."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.testing import assert_close


def tuned(key, *tiles):
    return triton.autotune([triton.Config({"TILE": tile}) for tile in tiles], key=[key])


@tuned("width", 256, 512)
@triton.jit
def softmax(x, y, width, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + at, powers / tl.sum(powers), column < width)


def test_softmax():
    x = torch.randn(23, 201, device="cuda")
    y = torch.empty_like(x)
    softmax[(23,)](x, y, 201)
    assert_close(y, x.softmax(1))


@tuned("width", 256, 512)
@triton.jit
def layer_norm(x, gain, bias, y, width, TILE: tl.constexpr):
    column = tl.arange(0, TILE)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, 0.0)
    centred = tl.where(inside, row - tl.sum(row) / width, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / width + 1e-5)
    tl.store(y + at, normal * tl.load(gain + column, inside) + tl.load(bias + column, inside), inside)


def test_layer_norm():
    x, (gain, bias) = torch.randn(19, 250, device="cuda"), torch.rand(2, 250, device="cuda")
    y = torch.empty_like(x)
    layer_norm[(19,)](x, gain, bias, y, 250)
    assert_close(y, F.layer_norm(x, [250], gain, bias))


@tuned("size", 16, 32)
@triton.jit
def product(a, b, c, size, TILE: tl.constexpr):
    span = tl.arange(0, TILE)
    row, column = (tl.program_id(0) * TILE + span)[:, None], (tl.program_id(1) * TILE + span)[None, :]
    sums = tl.zeros([TILE, TILE], tl.float32)
    for k in range(0, size, TILE):
        left = tl.load(a + row * size + k + span[None, :])
        sums = tl.dot(left, tl.load(b + (k + span[:, None]) * size + column), sums)
    tl.store(c + row * size + column, sums.to(tl.float16))


def test_matrix_product():
    a, b = torch.randn(2, 96, 96, device="cuda", dtype=torch.float16)
    c = torch.empty_like(a)
    product[lambda meta: (96 // meta["TILE"],) * 2](a, b, c, 96)
    assert_close(c, a @ b)


@tuned("length", 16, 32)
@triton.jit
def attention(q, k, v, out, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    query_at = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    query = tl.load(q + head + query_at * WIDTH)
    highest = tl.full([TILE, 1], -float("inf"), tl.float32)
    total, acc = tl.zeros([TILE, 1], tl.float32), tl.zeros([TILE, WIDTH], tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        key_at = first + tl.arange(0, TILE)
        at = head + key_at[:, None] * WIDTH
        scores = tl.where(key_at[None, :] <= query_at, tl.dot(query, tl.trans(tl.load(k + at))) * scale, -float("inf"))
        higher = tl.maximum(highest, tl.max(scores, 1, keep_dims=True))
        weights, rescale = tl.exp(scores - higher), tl.exp(highest - higher)
        total = total * rescale + tl.sum(weights, 1, keep_dims=True)
        acc = tl.dot(weights.to(tl.float16), tl.load(v + at), acc * rescale)
        highest = higher
    tl.store(out + head + query_at * WIDTH, acc / total)


def test_attention():
    q, k, v = torch.randn(3, 1, 2, 64, 32, device="cuda", dtype=torch.float16)
    out = torch.empty_like(q)
    attention[lambda meta: (64 // meta["TILE"], 2)](q, k, v, out, 64, 32**-0.5, 32)
    assert_close(out, F.scaled_dot_product_attention(q, k, v, is_causal=True), atol=2e-3, rtol=0)
