"""Gives CPU code a host view of each CUDA tensor for the length of one operator, and brings its results to the device.

The driver maps device memory for the host, so a CPU tensor can alias a CUDA tensor's bytes. Under `--check` it must
not, since the sanitizer has to see every write to know what is initialised. So there the bytes travel through the
driver's copies.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable

import torch
from torch import Tensor

CPU = torch.device("cpu")
# From here on a copy is worth spreading over PyTorch's threads.
PARALLEL_BYTES = 1 << 20
BOUNCE_BYTES = 4 << 20
CU_MEM_ATTACH_GLOBAL = 1
PRIVATE_TABLE_ID = b"understudy.table"
PRIVATE_TABLE_VERSION = 1

_storage_at = torch._C._construct_storage_from_data_pointer
_streams: dict[tuple[int, int], torch.cuda.Stream] = {}
_bounce_lock = threading.Lock()


def is_sanitizer_on() -> bool:
    """Whether the driver runs with `--check`, which `--report` implies."""
    kinds = os.environ.get("UNDERSTUDY_CHECK", "").strip().lower()
    return kinds not in ("off", "0") if kinds else bool(os.environ.get("UNDERSTUDY_REPORT"))


def wait_for_stream(device: int) -> None:
    key = device, torch._C._cuda_getCurrentRawStream(device)
    if key not in _streams:
        _streams[key] = torch.cuda.current_stream(device)
    _streams[key].synchronize()


def _extent_bytes(tensor: Tensor) -> int:
    """How many bytes lie from its first element to the end of its last."""
    if tensor.is_contiguous() or tensor.numel() == 0:
        return int(tensor.nbytes)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int((last + 1) * tensor.element_size())


class AliasedMemory:
    """Host views that alias the device's memory.

    Tensors that share a storage on the device share one on the host, so that PyTorch sees their overlaps.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.storages: dict[int, torch.UntypedStorage] = {}
        # By the `id` of the CUDA tensor.
        self.host_views: dict[int, Tensor] = {}
        # Keeps those tensors alive, so that no `id` is reused.
        self.viewed: list[Tensor] = []

    def to_host(self, tensor: Tensor) -> Tensor:
        if (view := self.host_views.get(id(tensor))) is not None:
            return view
        if tensor.layout is not torch.strided:
            host = tensor.cpu()
        elif tensor.numel() == 0:
            # It has memory of its own, into which an operator can let it grow.
            host = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CPU)
        else:
            host = torch.empty(0, dtype=tensor.dtype, device=CPU)
            host.set_(self.storage_for(tensor), tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_conj():
            torch._C._set_conj(host, True)
        if tensor.is_neg():
            torch._C._set_neg(host, True)
        self.host_views[id(tensor)] = host
        self.viewed.append(tensor)
        return host

    def storage_for(self, tensor: Tensor) -> torch.UntypedStorage:
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        if address not in self.storages:
            self.storages[address] = _storage_at(_map_for_host(address, storage.nbytes()), CPU, storage.nbytes())
        return self.storages[address]

    def write_back(self, written: list[Tensor]) -> None:
        """Gives each written tensor the shape and the values that the operator has left in its host view."""
        for tensor in written:
            host = self.host_views[id(tensor)]
            if host.layout is not torch.strided:
                values = self.to_device(host)
                tensor.zero_().resize_as_sparse_(values).copy_(values)
                continue
            if host.shape != tensor.shape or host.stride() != tensor.stride():
                tensor.resize_(_extent_bytes(host) // host.element_size()).as_strided_(host.shape, host.stride())
            self.upload(tensor.data_ptr(), host.data_ptr(), _extent_bytes(host))

    def to_device(self, host: Tensor) -> Tensor:
        """A new CUDA tensor with the layout and the values of a result."""
        if host.layout is not torch.strided:
            return host.to(self.device)
        if host.is_conj() or host.is_neg():
            host = host.resolve_conj().resolve_neg()
        tensor = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device=self.device)
        self.upload(tensor.data_ptr(), host.data_ptr(), _extent_bytes(host))
        return tensor

    def upload(self, to: int, source: int, count: int) -> None:
        to = _map_for_host(to, count)
        if to == source:
            return
        if count < PARALLEL_BYTES:
            ctypes.memmove(to, source, count)
        else:
            _storage_at(to, CPU, count).copy_(_storage_at(source, CPU, count))


class CopiedMemory(AliasedMemory):
    """Host views that are copies.

    Only the bytes that each tensor spans are copied, since another stream may be using the rest of its storage.
    """

    def storage_for(self, tensor: Tensor) -> torch.UntypedStorage:
        storage = tensor.untyped_storage()
        address = storage.data_ptr()
        if address not in self.storages:
            self.storages[address] = torch.UntypedStorage(storage.nbytes(), device=CPU)
        start = tensor.data_ptr()
        self.download(self.storages[address].data_ptr() + start - address, start, _extent_bytes(tensor))
        return self.storages[address]

    def upload(self, to: int, source: int, count: int) -> None:
        if count:
            with torch.cuda.device(self.device):
                self.copy(to, source, count)

    def download(self, to: int, source: int, count: int) -> None:
        """Goes through managed memory, since the sanitizer reports a copy of uninitialised outputs to the host."""
        with _bounce_lock, torch.cuda.device(self.device):
            wait_for_stream(self.device.index)
            for done in range(0, count, BOUNCE_BYTES):
                part = min(BOUNCE_BYTES, count - done)
                self.copy(_bounce_buffer(), source + done, part)
                ctypes.memmove(to + done, _bounce_buffer(), part)

    def copy(self, to: int, source: int, count: int) -> None:
        stream = torch._C._cuda_getCurrentRawStream(self.device.index)
        _call("cuMemcpyAsync", *map(ctypes.c_void_p, (to, source, count, stream)))
        wait_for_stream(self.device.index)


class _PrivateTable(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_size_t),
        ("map_for_host", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t)),
    )


@functools.cache
def _map_function() -> Callable[[object, int, int], int]:
    table = ctypes.POINTER(_PrivateTable)()
    _call("cuGetExportTable", ctypes.byref(table), PRIVATE_TABLE_ID)
    if table.contents.version != PRIVATE_TABLE_VERSION:
        raise RuntimeError("understudy: the driver and its operators for PyTorch are from different releases")
    function: Callable[[object, int, int], int] = table.contents.map_for_host
    return function


def _map_for_host(address: int, count: int) -> int:
    """Where the host can use `count` bytes of device memory in place."""
    host = ctypes.c_uint64()
    if count and (code := _map_function()(ctypes.byref(host), address, count)):
        raise RuntimeError(f"understudy: mapping the memory of a tensor gave CUDA error {code}")
    return host.value


@functools.cache
def _bounce_buffer() -> int:
    address = ctypes.c_size_t()
    _call("cuMemAllocManaged", ctypes.byref(address), ctypes.c_size_t(BOUNCE_BYTES), CU_MEM_ATTACH_GLOBAL)
    return address.value


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if code := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"understudy: {name} gave CUDA error {code} for the memory of a tensor")
