"""Device arrays and a Triton driver on the plain driver API.

Triton asks PyTorch for the device and the stream, and for nothing else. This spares the tests gigabytes of wheels;
the compiler, the loader and the launcher are Triton's own.
"""

import ctypes
from typing import Any

import numpy as np
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if code := getattr(cuda, name)(*arguments):
        raise RuntimeError(f"{name} gave {code}")


def attribute(which: int, device: int) -> int:
    value = ctypes.c_int()
    call("cuDeviceGetAttribute", ctypes.byref(value), which, device)
    return value.value


class Driver(CudaDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        context = ctypes.c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        call("cuCtxSetCurrent", context)
        self.utils = CudaUtils()
        self.launcher_cls = CudaLauncher

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_device_capability(self, device: int) -> tuple[int, int]:
        return attribute(COMPUTE_CAPABILITY_MAJOR, device), attribute(COMPUTE_CAPABILITY_MINOR, device)


class DeviceArray:
    """A copy of a NumPy array, which Triton takes as a pointer."""

    def __init__(self, host: Any) -> None:  # noqa: ANN401
        host = np.ascontiguousarray(host)
        self.shape, self.dtype, self.address = host.shape, host.dtype, ctypes.c_uint64()
        call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(host.nbytes))
        call("cuMemcpyHtoD_v2", self.address, ctypes.c_void_p(host.ctypes.data), ctypes.c_size_t(host.nbytes))

    def data_ptr(self) -> int:
        return self.address.value

    def to_host(self) -> Any:  # noqa: ANN401
        host = np.empty(self.shape, self.dtype)
        call("cuMemcpyDtoH_v2", ctypes.c_void_p(host.ctypes.data), self.address, ctypes.c_size_t(host.nbytes))
        return host
