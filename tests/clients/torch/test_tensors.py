"""CUDA tensors behave as they do on a GPU, whichever code computes on them."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close


def numbers(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device="cuda").view(shape)


@pytest.mark.skipif("UNDERSTUDY_CHECK" in os.environ, reason="the allocator keeps no statistics then")
def test_results_come_from_pytorchs_allocator():
    x = numbers(1024)
    before = torch.cuda.memory_allocated()
    y = x + 1
    assert y.is_cuda and torch.cuda.memory_allocated() == before + 4096
    assert y.resize_(2048)[1023] == 1024


def test_views_share_their_writes():
    x = numbers(3, 4)
    address = x.data_ptr()
    x.T[1::2].mul_(-1)
    x[0, x[0] == 2] = 7
    assert x[:2].tolist() == [[0, -1, 7, -3], [4, -5, 6, -7]] and x.data_ptr() == address
    with pytest.raises(RuntimeError, match="single memory location"):
        x.view(-1)[1:].add_(x.view(-1)[:-1])


def test_results_keep_their_strides():
    x = numbers(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert x.sin().stride() == x.stride()


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("size", [0, 2, (2, 3), 50])
def test_out_is_resized(size):
    out = torch.empty(size, device="cuda")
    assert torch.mul(numbers(2, 3), 2, out=out) is out
    assert out.tolist() == [[0, 2, 4], [6, 8, 10]]


def test_out_may_be_a_view():
    whole = torch.zeros(3, 3, device="cuda")
    torch.sum(numbers(3, 2), 1, out=whole[:, 1])
    assert whole.tolist() == [[0, 1, 0], [0, 5, 0], [0, 9, 0]]


def test_running_statistics_are_updated():
    layer = torch.nn.BatchNorm1d(2, momentum=1, device="cuda")
    layer(numbers(3, 2))
    assert layer.running_mean.tolist() == [2, 3]


def test_numbers_promote_as_numbers():
    for x in (torch.arange(4), torch.arange(4, dtype=torch.uint8), torch.arange(4.0).half(), torch.tensor(3)):
        for function in (lambda x: x % 2.5, lambda x: x.fmod(2), lambda x: 2**x, lambda x: x.copysign(-1) / 3):
            assert_close(function(x.cuda()).cpu(), function(x))


def test_lazy_conjugates():
    x = torch.randn(3, 3, dtype=torch.complex64)
    assert_close((x.cuda().mH @ x.cuda()).cpu(), x.mH @ x)
    assert_close(x.cuda().conj().imag.cpu(), -x.imag)


def test_types_that_the_cpu_lacks():
    x = numbers(8)
    assert_close(torch.fft.rfft(x.half()).cfloat(), torch.fft.rfft(x), atol=0.02, rtol=0)
    assert_close(torch.mm(x.half()[None], x.half()[:, None], out_dtype=torch.float32), (x @ x).view(1, 1))
    total = torch.ones(1, 1, device="cuda")
    torch.addmm(total, x.half()[None], x.half()[:, None], out_dtype=torch.float32, out=total)
    assert total.item() == 141
    assert_close(x.int().histc(2, 0, 10).cpu(), torch.tensor([5, 3], dtype=torch.int32))


def test_printing():
    assert str(numbers(2) / 2) == "tensor([0.0000, 0.5000], device='cuda:0')"


def test_a_default_device():
    with torch.device("cuda"):
        x = torch.ones(3, requires_grad=True)
        (x * x).sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [2, 2, 2]


def test_devices_do_not_mix():
    with pytest.raises(RuntimeError, match="same device"):
        numbers(3) + torch.ones(3)
    assert (numbers(3)[torch.tensor([2])] * torch.tensor(4)).item() == 8
    with pytest.raises(RuntimeError, match="'cuda' device type for generator"):
        torch.rand(3, device="cuda", generator=torch.Generator())


def test_seeds_and_states():
    def draw(**options):
        return torch.randn(8, device="cuda", **options).tolist()

    torch.manual_seed(5)
    on_cpu = torch.get_rng_state()
    first = draw()
    state = torch.cuda.get_rng_state()
    second = draw()
    torch.dropout(numbers(8), 0.5, True)
    assert first != second and torch.get_rng_state().equal(on_cpu) and first != torch.randn(8).tolist()
    torch.cuda.set_rng_state(state)
    assert draw() == second
    assert draw(generator=torch.Generator("cuda").manual_seed(5)) == first


def test_what_is_left_is_named():
    with pytest.raises(NotImplementedError, match="aten::batch_norm_stats is not supported"):
        torch.batch_norm_stats(numbers(2, 2), 1e-5)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_capture_is_refused():
    x = numbers(3)
    with pytest.raises(NotImplementedError, match="aten::sin .* CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sin()


def test_a_child_with_two_devices():
    script = """import torch
x = torch.arange(4, device="cuda:1") * 2
print(x, (x.to("cuda:0", torch.float32) + 1).sum())"""
    variables = os.environ | {"UNDERSTUDY_DEVICES": "2"}
    run = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("tensor([0, 2, 4, 6], device='cuda:1') tensor(16., device='cuda:0')\n", "")


def narrow_sums():
    functional = torch.nn.functional

    def indices(like):
        return torch.arange(2048, device=like.device) % 4

    return {
        "layer_norm": (lambda x, w, b: functional.layer_norm(x, (64,), w, b), [(2048, 64), (64,), (64,)]),
        "embedding": (lambda w: functional.embedding(indices(w), w), [(4, 64)]),
        "embedding_bag": (lambda w: functional.embedding_bag(indices(w).view(4, -1), w, mode="sum"), [(4, 64)]),
        "prod": (lambda x: (x.float() * 0.01 + 1).bfloat16().to(x.dtype).prod(0), [(256, 64)]),
        "avg_pool": (lambda x: functional.avg_pool2d(x, 16, 1), [(2, 4, 32, 32)]),
        "fold": (lambda x: functional.fold(x, (24, 24), 12), [(1, 144, 169)]),
    }


@pytest.mark.parametrize("name", narrow_sums())
def test_long_sums_in_a_narrow_type_are_rounded_once(name):
    function, shapes = narrow_sums()[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    results = []
    for device, dtype in [("cuda", torch.bfloat16), ("cpu", torch.float64)]:
        leaves = [it.to(device, dtype).requires_grad_() for it in inputs]
        output = function(*leaves)
        torch.manual_seed(1)
        output.backward(torch.randn(output.shape).bfloat16().to(device, dtype))
        results.append([it.cpu().double() for it in (output, *(leaf.grad for leaf in leaves))])
    for narrow, exact in zip(*results, strict=True):
        assert_close(narrow, exact, rtol=0, atol=exact.abs().max().item() / 64)
