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
MIXED_DEVICE_OPERATORS = (
    "copy_",
    "index",
    "_index_put_impl_",
    "_ctc_loss",
    "_ctc_loss_backward",
    "bernoulli_",
    "_assert_async",
)
MIXED_DEVICE_PREFIXES = ("_fused_adam", "_fused_sgd", "_fused_adagrad")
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
    """One overload, with what its schema says. A `fallback` is called in place of the operator's own CPU kernel."""

    def __init__(self, name: str, fallback: Callable[..., Any] | None, memory: type[_memory.AliasedMemory]) -> None:
        self.name = name
        self.base = name.partition(".")[0]
        self.memory = memory
        self.operator = find(name)
        self.function = fallback or self.operator._op
        self.allows_mixed_devices = self.base in MIXED_DEVICE_OPERATORS or self.base.startswith(MIXED_DEVICE_PREFIXES)
        self.widens = self.base in _precision.PRODUCTS | _precision.ACCUMULATIONS and not fallback

        schema = self.operator._schema
        self.names = [argument.name for argument in schema.arguments]
        declared = [argument for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]
        self.written = [*(argument.name for argument in declared), *UNDECLARED_WRITES.get(self.base, ())]
        generators = (argument.name for argument in schema.arguments if "Generator" in str(argument.type))
        self.generator = next(generators, None)
        # For each result, the name of the argument that it aliases, if any.
        by_alias = {frozenset(argument.alias_info.before_set): argument.name for argument in declared}
        aliases = (result.alias_info for result in schema.returns)
        self.returned = [by_alias[frozenset(alias.before_set)] if alias else None for alias in aliases]
        # The arguments for which the CPU's code takes no Python number.
        self.tensors_only = []
        if not torch._C._should_allow_numbers_as_tensors(self.base):
            self.tensors_only = [argument.name for argument in schema.arguments if str(argument.type) == "Tensor"]

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
            given = dict(zip(self.names, args), **kwargs)
            tensors = _tensors_in(given.values())
            device = next((tensor.device for tensor in tensors if tensor.is_cuda), None) or _device_of_factory(given)
            if not self.allows_mixed_devices and (other := _other_device(tensors, device)):
                if self.base.startswith("_foreach_"):
                    return self.operator._op_dk(DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two devices, "
                    f"{device} and {other}! (in aten::{self.name})"
                )
            if torch._C._cuda_isCurrentStreamCapturing():
                raise unsupported(self.name, "in a CUDA graph: it runs on the CPU, and cannot be captured")
            if self.allows_mixed_devices:
                for index in {tensor.get_device() for tensor in tensors if tensor.is_cuda}:
                    _memory.wait_for_stream(index)
            else:
                _memory.wait_for_stream(device.index)
            self.adapt(given, tensors, device)
            try:
                return self.run(given, len(args), self.memory(device))
            except RuntimeError as error:
                # An `out=` tensor is too small, and only a copy of it can grow.
                if "not resizable" not in str(error):
                    raise
            return self.run(given, len(args), _memory.CopiedMemory(device))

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

    def run(self, given: dict[str, Any], positional: int, memory: _memory.AliasedMemory) -> Any:
        def to_host(tensor: Tensor) -> Tensor:
            return memory.to_host(tensor) if tensor.is_cuda else tensor

        host_views = [map_tensors(to_host, value) for value in given.values()]
        args = host_views[:positional]
        kwargs = dict(zip(list(given)[positional:], host_views[positional:]))
        written = _tensors_in([given.get(name) for name in self.written])
        if self.widens and args[0].dtype in _precision.WIDER and not given.get("dtype") and _have_one_type(host_views):
            result = _precision.call_widened(self.function, args, kwargs, map_tensors(to_host, written))
        else:
            try:
                result = self.function(*args, **kwargs)
            except RuntimeError as error:
                if not _precision.MISSING_CPU_KERNEL.search(str(error)):
                    raise
                result = _precision.call_widened(self.function, args, kwargs, map_tensors(to_host, written))
        memory.write_back([tensor for tensor in written if tensor.is_cuda])

        def returned(alias: str | None, value: Any) -> Any:
            return given[alias] if alias else map_tensors(memory.to_device, value)

        if len(self.returned) == 1:
            return returned(self.returned[0], result)
        return tuple(map(returned, self.returned, result or [])) or None


def _wrap(number: complex, other: Tensor) -> Tensor:
    """A tensor that holds the number exactly, unless that would promote `other` further than the number does."""
    exact = torch.tensor(number, dtype=_WIDEST[type(number)], device=_memory.CPU)
    common = torch.result_type(other, number)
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


def _other_device(tensors: list[Tensor], device: torch.device) -> torch.device | None:
    """The device of a tensor that may not be beside those on `device`. A scalar on the CPU may."""
    for tensor in tensors:
        if tensor.device != device and (tensor.is_cuda or tensor.dim() > 0):
            return tensor.device
    return None


def _device_of_factory(given: dict[str, Any]) -> torch.device:
    index = getattr(given.get("device"), "index", None)
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)
