"""cuda-bindings and cuda-core as their users write them: cubins from NVRTC and nvJitLink, pools and graphs."""

import numpy as np
import pytest
from cuda import core
from cuda.bindings import driver, nvrtc
from numpy.testing import assert_array_equal

COUNT = 1000
KERNEL = """
extern "C" __global__ void advance(int *values, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] = step(values[index]);
}"""
DECLARATION = "__device__ int step(int value);"
DEFINITION = "__device__ int step(int value) { return 3 * value + 1; }"


def after(steps):
    """The values after the kernel has run `steps` times."""
    return np.arange(COUNT) * 3**steps + (3**steps - 1) // 2


def checked(results):
    code, *values = results
    assert code == 0, code
    return values[0] if values else None


@pytest.fixture
def device():
    device = core.Device()
    device.set_current()
    return device


def test_bindings_replay_a_graph_that_allocates_from_a_pool(device):
    program = checked(nvrtc.nvrtcCreateProgram((DEFINITION + KERNEL).encode(), b"advance.cu", 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, 1, [f"-arch=sm_{device.arch}".encode()]))
    cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
    checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    kernel = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(cubin)), b"advance"))

    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    pool, stream = checked(driver.cuMemPoolCreate(properties)), checked(driver.cuStreamCreate(0))
    host = np.arange(COUNT, dtype=np.int32)
    values = checked(driver.cuMemAllocFromPoolAsync(host.nbytes, pool, stream))
    checked(driver.cuMemcpyHtoDAsync(values, host, host.nbytes, stream))

    checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    scratch = checked(driver.cuMemAllocFromPoolAsync(host.nbytes, pool, stream))
    checked(driver.cuMemcpyDtoDAsync(scratch, values, host.nbytes, stream))
    arguments = [np.array([int(scratch)], np.uint64), np.array([COUNT], np.int32)]
    pointers = np.array([argument.ctypes.data for argument in arguments], np.uint64)
    checked(driver.cuLaunchKernel(kernel, 8, 1, 1, 128, 1, 1, 0, stream, pointers.ctypes.data, 0))
    checked(driver.cuMemcpyDtoDAsync(values, scratch, host.nbytes, stream))
    checked(driver.cuMemFreeAsync(scratch, stream))
    graph = checked(driver.cuGraphInstantiate(checked(driver.cuStreamEndCapture(stream)), 0))
    for _ in range(3):
        checked(driver.cuGraphLaunch(graph, stream))

    checked(driver.cuMemcpyDtoHAsync(host, values, host.nbytes, stream))
    checked(driver.cuMemFreeAsync(values, stream))
    checked(driver.cuStreamSynchronize(stream))
    assert_array_equal(host, after(3))
    used = driver.cuMemPoolGetAttribute(pool, driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
    assert int(checked(used)) == 0


def build(device, forms):
    """Compiles one source to the single form given, or two sources to two forms, which it then links."""
    arch = f"sm_{device.arch}"
    if len(forms) == 1:
        return core.Program(DEFINITION + KERNEL, "c++", core.ProgramOptions(arch=arch)).compile(*forms)
    parts = []
    for source, form in zip([DECLARATION + KERNEL, DEFINITION], forms, strict=True):
        optimised = form == "ltoir" or None
        options = core.ProgramOptions(arch=arch, relocatable_device_code=True, link_time_optimization=optimised)
        parts.append(core.Program(source, "c++", options).compile(form))
    options = core.LinkerOptions(arch=arch, link_time_optimization="ltoir" in forms or None)
    return core.Linker(*parts, options=options).link("cubin")


@pytest.mark.parametrize("forms", ["cubin", "ptx", "ltoir+ltoir", "ltoir+ptx", "cubin+ptx"])
def test_core_replays_a_graph_on_pool_memory(device, forms):
    kernel = build(device, forms.split("+")).get_kernel("advance")
    stream = device.create_stream()
    pinned = core.LegacyPinnedMemoryResource().allocate(COUNT * 4)
    host = np.from_dlpack(pinned).view(np.int32)
    host[:] = np.arange(COUNT)
    pool = core.DeviceMemoryResource(device, core.DeviceMemoryResourceOptions())
    values = pool.allocate(COUNT * 4, stream=stream)
    values.copy_from(pinned, stream=stream)

    builder = device.create_graph_builder().begin_building()
    for _ in range(2):
        core.launch(builder, core.LaunchConfig(grid=8, block=128), kernel, values, np.int32(COUNT))
    graph = builder.end_building().complete()
    for _ in range(2):
        graph.launch(stream)

    values.copy_to(pinned, stream=stream)
    values.close(stream)
    stream.sync()
    assert_array_equal(host, after(4))
