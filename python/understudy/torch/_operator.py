"""Runs one call of a CUDA operator on the CPU.

It first waits for the current stream, and is over when it returns. So it keeps its place among the stream's kernels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from . import _memory, _precision, _random
from ._precision import map_tensors

# These take CPU tensors beside CUDA ones on a GPU too. Elsewhere only a scalar may be on the CPU.
MIXING = ("copy_", "index", "_index_put_impl_", "_ctc_loss", "_ctc_loss_backward", "bernoulli_", "_assert_async")
MIXING_FAMILIES = ("_fused_adam", "_fused_sgd", "_fused_adagrad")
# Their schemas do not say that they write these.
UNDECLARED_WRITES = dict.fromkeys(("native_batch_norm", "batch_norm_update_stats"), ("running_mean", "running_var"))

_WIDEST = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_AUTOCAST = torch._C.DispatchKeySet(DispatchKey.AutocastCPU)


def find(name: str) -> Any:
    """The operator that is called `add.out`, say."""
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def unsupported(name: str, reason: str) -> NotImplementedError:
    return NotImplementedError(f"understudy: PyTorch's operator aten::{name} is not supported {reason}")


class Operator:
    """`twin` is called with CPU tensors in place of the operator itself."""

    def __init__(self, name: str, twin: Callable[..., Any] | None, memory: type[_memory.InPlace]) -> None:
        self.name, self.base, self.memory = name, name.partition(".")[0], memory
        self.operator = find(name)
        self.function = twin or self.operator._op
        self.may_mix = self.base in MIXING or self.base.startswith(MIXING_FAMILIES)
        self.widens = self.base in _precision.PRODUCTS | _precision.ACCUMULATIONS and not twin

        schema = self.operator._schema
        self.names = [argument.name for argument in schema.arguments]
        declared = [it for it in schema.arguments if it.alias_info and it.alias_info.is_write]
        self.written = [*(argument.name for argument in declared), *UNDECLARED_WRITES.get(self.base, ())]
        self.generator = next((it.name for it in schema.arguments if "Generator" in str(it.type)), None)
        # For each result, the argument that it is, if any.
        by_alias = {frozenset(argument.alias_info.before_set): argument.name for argument in declared}
        self.returned = [it.alias_info and by_alias[frozenset(it.alias_info.before_set)] for it in schema.returns]
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.base)
        self.tensors_only = [] if takes_numbers else [it.name for it in schema.arguments if str(it.type) == "Tensor"]

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            given = dict(zip(self.names, args), **kwargs)
            tensors = _tensors_in(given.values())
            device = next((it.device for it in tensors if it.is_cuda), None) or _device_of_factory(given)
            if not self.may_mix and (stray := _stray(tensors, device)):
                if self.base.startswith("_foreach_"):
                    return self.operator._op_dk(DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two devices, "
                    f"{device} and {stray}! (in aten::{self.name})"
                )
            if torch._C._cuda_isCurrentStreamCapturing():
                raise unsupported(self.name, "in a CUDA graph: it runs on the CPU, and cannot be captured")
            for index in {it.get_device() for it in tensors if it.is_cuda} if self.may_mix else [device.index]:
                _memory.wait_for_stream(index)
            self.adapt(given, tensors, device)
            try:
                return self.run(given, len(args), self.memory(device))
            except RuntimeError as error:
                # An `out=` tensor is too small, and only a copy of it can grow.
                if "not resizable" not in str(error):
                    raise
            return self.run(given, len(args), _memory.Copied(device))

    def adapt(self, given: dict[str, Any], tensors: list[Tensor], device: torch.device) -> None:
        """Replaces the arguments, other than tensors, that the CPU's code would refuse."""
        if self.generator:
            given[self.generator] = _random.draw(given.get(self.generator), device)
        if "device" in given:
            given["device"] = _memory.CPU
        # A number that PyTorch has wrapped in a tensor reaches Python as the number.
        for name in self.tensors_only:
            if isinstance(number := given.get(name), (int, float, complex)):
                given[name] = _wrap(number, tensors[0])

    def run(self, given: dict[str, Any], positional: int, memory: _memory.InPlace) -> Any:
        def show(tensor: Tensor) -> Tensor:
            return memory.show(tensor) if tensor.is_cuda else tensor

        shown = [map_tensors(show, value) for value in given.values()]
        args, kwargs = shown[:positional], dict(zip(list(given)[positional:], shown[positional:]))
        written = _tensors_in([given.get(name) for name in self.written])
        if self.widens and args[0].dtype in _precision.WIDER and not given.get("dtype") and _have_one_type(shown):
            result = _precision.call_widened(self.function, args, kwargs, map_tensors(show, written))
        else:
            try:
                result = self.function(*args, **kwargs)
            except RuntimeError as error:
                if not _precision.LACK.search(str(error)):
                    raise
                result = _precision.call_widened(self.function, args, kwargs, map_tensors(show, written))
        memory.finish([tensor for tensor in written if tensor.is_cuda])

        results = [result] if len(self.returned) == 1 else result or []
        results = [given[name] if name else map_tensors(memory.adopt, it) for name, it in zip(self.returned, results)]
        return results[0] if len(results) == 1 else tuple(results) or None


def _wrap(number: complex, other: Tensor) -> Tensor:
    """A tensor that holds the number exactly, unless that would promote `other` further than the number does."""
    exact, common = (
        torch.tensor(number, dtype=_WIDEST[type(number)], device=_memory.CPU),
        torch.result_type(other, number),
    )
    return exact if torch.result_type(other, exact) == common else exact.to(common)


def _tensors_in(values: Any) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif type(value) is list:
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors


def _have_one_type(values: list[Any]) -> bool:
    """Indices do not count."""
    return len({tensor.dtype for tensor in _tensors_in(values)} - {torch.int32, torch.int64}) == 1


def _stray(tensors: list[Tensor], device: torch.device) -> torch.device | None:
    return next((it.device for it in tensors if it.device != device and (it.is_cuda or it.dim() > 0)), None)


def _device_of_factory(given: dict[str, Any]) -> torch.device:
    index = getattr(given.get("device"), "index", None)
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)
