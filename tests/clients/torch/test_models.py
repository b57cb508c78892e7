"""Networks, and the operators that PyTorch has only for a GPU, against the same on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
import training
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close


def outcome(function, inputs, device):
    """The first result, and the gradients of all inputs and parameters."""
    inputs = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    if isinstance(function, nn.Module):
        function = copy.deepcopy(function).to(device)
    result = function(*inputs)
    result = result[0] if isinstance(result, tuple) else result
    assert result.device.type == device
    leaves = [*inputs, *getattr(function, "parameters", list)()]
    return [result, *torch.autograd.grad(result.float().sin().sum(), leaves)]


def agree(function, *inputs, tolerance=1e-4):
    ours, theirs = outcome(function, inputs, "cuda"), outcome(function, inputs, "cpu")
    assert_close(ours, theirs, check_device=False, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("task", [training.convolutional, training.transformer])
def test_training(task):
    def losses(device):
        step = training.trainer(task, device)
        return [step() for _ in range(3)]

    cuda = losses("cuda")
    cpu = losses("cpu")
    assert cuda == pytest.approx(cpu, rel=1e-4) and cuda[-1] < cuda[0]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.LSTM(4, 6, 2, bidirectional=True), (5, 2, 4)),
        (nn.GRU(4, 6), (5, 2, 4)),
        (nn.RNN(4, 6), (5, 2, 4)),
        (nn.LSTMCell(4, 6), (2, 4)),
        (nn.GRUCell(4, 6, bias=False), (2, 4)),
        (nn.BatchNorm2d(4), (3, 4, 5, 5)),
        (nn.BatchNorm1d(4).eval(), (3, 4)),
        (nn.InstanceNorm2d(4, affine=True), (3, 4, 5, 5)),
        (nn.Conv2d(4, 4, 3, groups=4), (3, 4, 5, 5)),
        (nn.ConvTranspose3d(4, 2, 3, stride=2), (1, 4, 3, 3, 3)),
        (nn.RMSNorm(4), (3, 4)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_layers(layer, shape):
    agree(layer, torch.randn(shape))


def test_grid_sampling():
    def warp(image, theta):
        return F.grid_sample(image, F.affine_grid(theta, image.shape, True), align_corners=True)

    agree(warp, torch.randn(1, 2, 5, 5), torch.randn(1, 2, 3))


def test_cudnns_convolutions():
    x, weight, bias, ones = torch.randn(1, 2, 5, 5), torch.randn(2, 2, 3, 3), torch.randn(2), [1, 1]
    plain, args = F.conv2d(x, weight, None, 1, 1), (x.cuda(), weight.cuda())
    assert_close(torch.cudnn_convolution(*args, ones, ones, ones, 1, False, False, False).cpu(), plain)
    transposed = torch.cudnn_convolution_transpose(*args, ones, [0, 0], ones, ones, 1, False, False, False)
    assert_close(transposed.cpu(), F.conv_transpose2d(x, weight, None, 1, 1))
    fused = torch.cudnn_convolution_add_relu(*args, args[0], 2, bias.cuda(), ones, ones, ones, 1)
    assert_close(fused.cpu(), (plain + 2 * x + bias[:, None, None]).relu())


@pytest.mark.parametrize("backend", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"])
def test_fused_attention(backend):
    def attend(q, k, v):
        with sdpa_kernel(getattr(SDPBackend, backend if q.is_cuda else "MATH")):
            return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    agree(attend, *torch.randn(3, 2, 2, 16, 8, dtype=torch.float16), tolerance=1e-2)


def test_attention_with_a_learnt_bias_or_dropout():
    agree(F.scaled_dot_product_attention, *torch.randn(3, 2, 2, 5, 8), torch.randn(5, 5))
    zeros, identity = torch.zeros(1, 1, 64, 64, device="cuda"), torch.eye(64, device="cuda")[None, None]
    weights = F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=0.5)
    assert weights.unique().tolist() == [0, 1 / 32]


def test_dropout():
    x = torch.ones(10_000, device="cuda", requires_grad=True)
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert y.unique().tolist() == [0, 4] and y.mean().item() == pytest.approx(1, abs=0.1) and x.grad.equal(y)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD])
@pytest.mark.parametrize("way", ["fused", "foreach"])
def test_optimisers(kind, way):
    def trained(device, **options):
        weights = torch.arange(6.0, device=device, requires_grad=True)
        optimiser = kind([weights], lr=0.1, **options)
        for _ in range(3):
            weights.sin().sum().backward()
            optimiser.step()
        return weights.cpu()

    assert_close(trained("cuda", **{way: True}), trained("cpu"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_scaler(dtype):
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(24, 5)).cuda()
    x, labels = torch.randn(6, 2, 8, device="cuda"), torch.randint(5, (6,), device="cuda")
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(init_scale=128)
    before = F.cross_entropy(model(x), labels)
    with torch.autocast("cuda", dtype):
        logits = model(x)
        loss = -logits.log_softmax(1).gather(1, labels[:, None]).mean()
    assert (logits.dtype, loss.dtype) == (dtype, torch.float32)
    assert_close(loss, before, atol=0.02, rtol=0)
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
    assert F.cross_entropy(model(x), labels) < before


def test_a_sparse_gradient():
    def trained(device):
        table = nn.Embedding.from_pretrained(torch.arange(12.0, device=device).view(4, 3), False, sparse=True)
        table(torch.tensor([1, 3, 1], device=device)).square().sum().backward()
        torch.optim.SparseAdam(table.parameters(), 0.5).step()
        return table.weight.cpu()

    assert_close(trained("cuda"), trained("cpu"))


def test_compile():
    def function(x):
        return (x @ x.T).sin().sum(1)

    x = torch.randn(8, 8, device="cuda")
    assert_close(torch.compile(function, options={"compile_threads": 1})(x), function(x))
