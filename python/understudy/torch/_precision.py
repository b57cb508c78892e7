"""Computes in single precision what the CPU lacks, or does slowly or coarsely, in a narrower type, as a GPU does."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
    torch.complex32: torch.complex64,
}
# How PyTorch says that a type has no code on the CPU.
MISSING_CPU_KERNEL = re.compile(
    r"(not implemented for '|Unsupported dtype |tensors of type: )(Half|BFloat16|ComplexHalf|Float8)"
)
# Without the newest instructions, these take tens of times as long in a narrow type.
PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward"}
# The CPU rounds each partial result of these to the narrow type.
ACCUMULATIONS = {
    "prod",
    "col2im",
    "avg_pool2d_backward",
    "avg_pool3d_backward",
    "embedding_dense_backward",
    "_embedding_bag_backward",
    "_embedding_bag_dense_backward",
}


def map_tensors(change: Callable[[Tensor], object], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([map_tensors(change, item) for item in value])
    return value


def call_widened(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], written: list[Tensor]) -> Any:
    """Calls `function` on wider copies of the tensors, and narrows its results and what it has `written`."""
    wide: dict[int, Tensor] = {}
    narrower: dict[torch.dtype, torch.dtype] = {}

    def widen(tensor: Tensor) -> Tensor:
        if tensor.dtype not in WIDER:
            return tensor
        if id(tensor) not in wide:
            narrower.setdefault(WIDER[tensor.dtype], tensor.dtype)
            wide[id(tensor)] = tensor.to(WIDER[tensor.dtype])
        return wide[id(tensor)]

    wide_args = map_tensors(widen, args)
    wide_kwargs = {name: map_tensors(widen, value) for name, value in kwargs.items()}
    result = function(*wide_args, **wide_kwargs)
    for tensor in written:
        if (values := wide.get(id(tensor))) is not None:
            if tensor.shape != values.shape:
                tensor.resize_(values.shape)
            tensor.copy_(values)
    if torch.float32 in narrower or torch.complex64 in narrower:
        # A Fourier transform goes from real to complex, or back.
        narrower = {torch.float32: torch.float16, torch.complex64: torch.complex32} | narrower
    return map_tensors(lambda tensor: tensor.to(narrower.get(tensor.dtype, tensor.dtype)), result)
