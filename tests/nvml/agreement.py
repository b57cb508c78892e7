"""Checks through NVIDIA's own binding that NVML agrees with the driver, and does not start it.

It expects three devices of 1 GiB with compute capability 7.5.
"""

import ctypes
import os
import uuid

import pynvml

GIB = 1 << 30
cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    assert getattr(cuda, name)(*arguments) == 0, name


def identity(ordinal: int) -> tuple[str, str, str]:
    name, bus_id, raw = (ctypes.create_string_buffer(size) for size in (64, 16, 16))
    call("cuDeviceGetName", name, len(name), ordinal)
    call("cuDeviceGetPCIBusId", bus_id, len(bus_id), ordinal)
    call("cuDeviceGetUuid_v2", raw, ordinal)
    return name.value.decode(), f"0000{bus_id.value.decode()}", f"GPU-{uuid.UUID(bytes=raw.raw)}"


pynvml.nvmlInit()
handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
described = [
    (pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetPciInfo(handle).busId, pynvml.nvmlDeviceGetUUID(handle))
    for handle in handles
]
assert len(set(described)) == 3
for handle in handles:
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    assert (memory.total, memory.used) == (GIB, 0)
    assert pynvml.nvmlDeviceGetCudaComputeCapability(handle) == (7, 5)
    assert pynvml.nvmlDeviceGetArchitecture(handle) == pynvml.NVML_DEVICE_ARCH_TURING
    assert pynvml.nvmlDeviceGetComputeRunningProcesses(handle) == []
    try:
        pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
        raise AssertionError("a CPU device has a temperature")
    except pynvml.NVMLError_NotSupported:
        pass

# This takes effect only if nothing above has started the driver.
os.environ["CUDA_VISIBLE_DEVICES"] = f"{described[2][2]},{described[0][2]}"
call("cuInit", 0)
assert [identity(0), identity(1)] == [described[2], described[0]]
version = ctypes.c_int()
call("cuDriverGetVersion", ctypes.byref(version))
assert version.value == pynvml.nvmlSystemGetCudaDriverVersion()

context = ctypes.c_void_p()
address = ctypes.c_uint64()
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxPushCurrent_v2", context)
call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(GIB // 4))
for is_current in (True, False):
    assert [pynvml.nvmlDeviceGetMemoryInfo(handle).used for handle in handles] == [0, 0, GIB // 4]
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handles[2])
    assert [(process.pid, process.usedGpuMemory) for process in processes] == [(os.getpid(), GIB // 4)]
    assert (cuda.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0) == is_current
pynvml.nvmlShutdown()
