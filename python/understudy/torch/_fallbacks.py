"""The operators that only a GPU has, or has in another form, written in terms of those that the CPU has too.

`CPU_FALLBACKS` run below autograd, and get CPU tensors. `DECOMPOSITIONS` run above autograd: they get the CUDA tensors
and call ordinary operators, so they need no backward functions. Parameters have the names and defaults of PyTorch's
schemas.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _attention
from ._operator import find
from ._precision import WIDER

aten = torch.ops.aten


def _softmax(name: str, self: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return find(name)(self.float() if half_to_float else self, dim, False)


def _softmax_backward(name: str, grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return find(name)(grad_output, output.to(grad_output.dtype), dim, grad_output.dtype).to(input_dtype)


def _product_as(name: str, *args: Any, out: Tensor | None = None, **kwargs: Any) -> Tensor:
    """A matrix product whose result has another type than its inputs."""
    *tensors, out_dtype = args
    wide = torch.promote_types(out_dtype, torch.float32)
    result = find(name)(*(tensor.to(wide) for tensor in tensors), **kwargs).to(out_dtype)
    if out is None:
        return result
    if out.shape != result.shape:
        out.resize_(result.shape)
    return out.copy_(result)


def _histc(self: Tensor, *args: float) -> Tensor:
    return torch.histc(self, *args) if self.is_floating_point() else torch.histc(self.double(), *args).to(self.dtype)


def _widened(*tensors: Tensor | None) -> list[Any]:
    return [None if tensor is None else tensor.to(WIDER.get(tensor.dtype, tensor.dtype)) for tensor in tensors]


def _layer_norm(input: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    """A GPU keeps the statistics in single precision."""
    wide, *parameters = _widened(input, weight, bias)
    output, mean, rstd = aten.native_layer_norm(wide, shape, *parameters, eps)
    return output.to(input.dtype), mean, rstd


def _layer_norm_backward(grad_out: Tensor, input: Tensor, shape: list[int], *rest: Any) -> Any:
    mean, rstd, weight, bias, mask = rest
    grads = aten.native_layer_norm_backward(
        *_widened(grad_out, input), shape, *_widened(mean, rstd, weight, bias), mask
    )
    return tuple(grad if grad is None else grad.to(like.dtype) for grad, like in zip(grads, (input, weight, bias)))


CPU_FALLBACKS: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "histc": _histc,
    **{name: functools.partial(_softmax, name) for name in ("_softmax", "_log_softmax")},
    **{
        name: functools.partial(_softmax_backward, name)
        for name in ("_softmax_backward_data", "_log_softmax_backward_data")
    },
    **{
        f"{name}.{form}": functools.partial(_product_as, name)
        for name in ("mm", "bmm", "addmm", "baddbmm")
        for form in ("dtype", "dtype_out")
    },
}


def _dropout(self: Tensor, keep: float, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(self, dtype=torch.bool).bernoulli_(keep, generator=generator)
    return self * mask * (1 / keep if keep else 0.0), mask


def _native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The CPU has this too, but would draw from its own generator."""
    return (input.clone(), torch.ones_like(input, dtype=torch.bool)) if train is False else _dropout(input, 1 - p)


def _fused_dropout(self: Tensor, p: float, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
    output, mask = _dropout(self, p, generator)
    return output, mask.to(torch.uint8)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(input_gates, input_bias) + _biased(hidden_gates, hidden_bias)
    input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4, 1)
    cy = forget_gate.sigmoid() * cx + input_gate.sigmoid() * cell_gate.tanh()
    return output_gate.sigmoid() * cy.tanh(), cy, cx.new_empty(0)


def _gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    reset = (input_reset + hidden_reset).sigmoid()
    update = (input_update + hidden_update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (hx - new), hx.new_empty(0)


def _decomposed(name: str, *args: Any, **kwargs: Any) -> Any:
    return find(name)._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _without_cudnn(name: str, *args: Any) -> Any:
    was_enabled = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        return _decomposed(name, *args)
    finally:
        torch._C._set_cudnn_enabled(was_enabled)


def _cudnn_batch_norm(input: Tensor, *args: Any) -> tuple[Tensor, ...]:
    return *aten.native_batch_norm(input, *args), input.new_empty(0, dtype=torch.uint8)


def _cudnn_convolution(self: Tensor, weight: Tensor, *args: Any) -> Tensor:
    padding, stride, dilation, groups = args[:4]
    return aten.convolution(self, weight, None, stride, padding, dilation, False, [0] * len(stride), groups)


def _cudnn_convolution_transpose(self: Tensor, weight: Tensor, *args: Any) -> Tensor:
    padding, output_padding, stride, dilation, groups = args[:5]
    return aten.convolution(self, weight, None, stride, padding, dilation, True, output_padding, groups)


def _convolution_relu(self: Tensor, weight: Tensor, bias: Tensor | None, *args: Any, plus: Any = 0) -> Tensor:
    stride, padding, dilation, groups = args
    return (aten.convolution(self, weight, bias, stride, padding, dilation, False, [0], groups) + plus).relu()


def _convolution_add_relu(self: Tensor, weight: Tensor, z: Tensor, alpha: float | None, *args: Any) -> Tensor:
    return _convolution_relu(self, weight, *args, plus=z if alpha is None else z * alpha)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    **_attention.DECOMPOSITIONS,
    "native_dropout": _native_dropout,
    "_fused_dropout": _fused_dropout,
    "_masked_scale": lambda self, mask, scale: self * mask * scale,
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
    "_fused_rms_norm": functools.partial(_decomposed, "_fused_rms_norm"),
    "cudnn_batch_norm": _cudnn_batch_norm,
    "cudnn_convolution": _cudnn_convolution,
    "cudnn_convolution_transpose": _cudnn_convolution_transpose,
    "cudnn_convolution_relu": _convolution_relu,
    "cudnn_convolution_add_relu": _convolution_add_relu,
    "cudnn_grid_sampler": lambda self, grid: aten.grid_sampler_2d(self, grid, 0, 0, True),
    "cudnn_affine_grid_generator": lambda theta, *size: aten.affine_grid_generator(theta, size, True),
    **{
        f"_use_{library}_ctc_loss{form}": lambda *_: False
        for library in ("cudnn", "miopen")
        for form in ("", ".Tensor")
    },
    # Only cuDNN needs a network's weights in one buffer, and the caller drops the result.
    "_cudnn_rnn_flatten_weight": lambda weight_arr, *_: weight_arr[0].new_empty(0),
    **{
        name: functools.partial(_without_cudnn, name)
        for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for name in (f"{kind}.input", f"{kind}.data")
    },
}
