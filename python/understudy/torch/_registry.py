"""Chooses the operators to take over, and registers our kernels at the dispatcher's CUDA key.

Every caller passes there: Python, C++ extensions, autograd's threads and printing. A dispatch mode would miss the last
three. Operators outside `aten` are somebody's own kernels, and are left to the driver.
"""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from . import _fallbacks, _memory
from ._operator import Operator, find, unsupported

# PyTorch's CUDA code for these launches nothing. Neither does that for views, which are known by their schemas.
LEFT_TO_PYTORCH = {
    "empty",
    "empty_strided",
    "resize_",
    "set_",
    "is_set_to",
    "is_pinned",
    "record_stream",
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_local_scalar_dense",
}
# These have no CUDA kernel in the dispatcher. They reach one by another way, or belong to the CPU.
ALSO_OVERRIDDEN = {
    "convolution",
    "_convolution",
    "convolution_backward",
    "ldexp.Tensor",
    "ldexp.out",
    "ldexp_",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
}
# The operators on sparse tensors that have kernels of their own. The others work through the dense operators.
SPARSE = re.compile(
    r"(add|mul|addmm)_?|addmv|baddbmm|bmm|mm|mv|hspmm|sspaddmm|index_select|triangular_solve|_coalesce|_spsolve"
    r"|_to_sparse\w*|sparse_(mask|sampled_addmm)|_sparse_(\w*softmax|mask|sparse|sum|csr)\w*"
)


def register() -> object:
    """Returns the library that holds the kernels, which stay registered for as long as it lives."""
    memory = _memory.AliasedMemory
    if _memory.is_sanitizer_on():
        memory = _memory.CopiedMemory
        # Each tensor becomes an allocation of its exact size, whose bounds and life the sanitizer knows.
        os.environ.setdefault("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")

    dense = {
        name: _cpu_kernel(name, memory) for name in _registered("CUDA") | ALSO_OVERRIDDEN if _launches_kernels(name)
    }
    dense["copy_"] = functools.partial(_copy, _cpu_kernel("copy_", memory))
    decompositions = {
        name: function
        for name, function in _fallbacks.DECOMPOSITIONS.items()
        if torch._C._dispatch_has_kernel(f"aten::{name}")
    }
    tables = {"CUDA": dense | decompositions, "AutogradCUDA": decompositions}
    for key in ("SparseCUDA", "SparseCsrCUDA"):
        names = (name for name in _registered(key) if SPARSE.fullmatch(name.partition(".")[0]))
        tables[key] = {name: _cpu_kernel(name, memory, key.replace("CUDA", "CPU")) for name in names}

    library = torch._C._dispatch_library("IMPL", "aten", "", __file__, 0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for key, table in tables.items():
            for name, kernel in table.items():
                library.impl(name, getattr(DispatchKey, key), kernel, False)
    return library


def _registered(key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _launches_kernels(name: str) -> bool:
    base, _, overload = name.partition(".")
    results = torch._C._get_schema(f"aten::{base}", overload).returns
    is_view = any(result.alias_info and not result.alias_info.is_write for result in results)
    return base not in LEFT_TO_PYTORCH and not is_view


def _cpu_kernel(name: str, memory: type[_memory.AliasedMemory], key: str = "CPU") -> Callable[..., Any]:
    """A program uses few of the operators, so each schema is read only at its first call."""
    operator = None

    def kernel(*args: Any, **kwargs: Any) -> Any:
        nonlocal operator
        if operator is None:
            fallback = _fallbacks.CPU_FALLBACKS.get(name)
            if not fallback and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{name}", key):
                raise unsupported(name, "on CUDA tensors: it has no code for the CPU")
            operator = Operator(name, fallback, memory)
        return operator(args, kwargs)

    return kernel


def _copy(cpu_kernel: Callable[..., Tensor], self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """PyTorch gives plain copies to the driver, where they are asynchronous, checked, and can be captured."""
    with torch._C.DisableTorchFunction():
        if (
            isinstance(src, Tensor)
            and _copy_signature(self) == _copy_signature(src)
            and self.is_contiguous()
            and src.is_contiguous()
        ):
            return find("copy_")._op_dk(DispatchKey.CompositeExplicitAutograd, self, src, non_blocking)
    return cpu_kernel(self, src)


def _copy_signature(tensor: Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.is_conj(), tensor.is_neg()
