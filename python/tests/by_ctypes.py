"""CUDA through ctypes alone, for the programs that the tests start."""

import ctypes
import sysconfig
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

NVRTC = f"{sysconfig.get_path('platlib')}/nvidia/cu13/lib/libnvrtc.so.13"


def call(name: str, *arguments: object, library: str = "libcuda.so.1") -> None:
    if code := ctypes.CDLL(library)[name](*arguments):
        raise RuntimeError(f"{name} gave {code}")


def start() -> None:
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)


def devices(library: str = "libcuda.so.1") -> int:
    count = c_int()
    call("cuDeviceGetCount", byref(count), library=library)
    return count.value


def cubin(source: bytes) -> bytes:
    # NVRTC opens this by name.
    ctypes.CDLL(NVRTC.replace("nvrtc.so.13", "nvrtc-builtins.so.13.0"))
    program = c_void_p()
    size = c_size_t()
    call("nvrtcCreateProgram", byref(program), source, None, 0, None, None, library=NVRTC)
    call("nvrtcCompileProgram", program, 1, (c_char_p * 1)(b"-arch=sm_86"), library=NVRTC)
    call("nvrtcGetCUBINSize", program, byref(size), library=NVRTC)
    image = ctypes.create_string_buffer(size.value)
    call("nvrtcGetCUBIN", program, image, library=NVRTC)
    return image.raw


def answer_of(image: bytes) -> int:
    """What the image's kernel `answer` stores through its one parameter."""
    module = c_void_p()
    kernel = c_void_p()
    address = c_void_p()
    result = c_int()
    start()
    call("cuModuleLoadData", byref(module), image)
    call("cuModuleGetFunction", byref(kernel), module, b"answer")
    call("cuMemAlloc_v2", byref(address), c_size_t(4))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(ctypes.addressof(address)), None)
    call("cuMemcpyDtoH_v2", byref(result), address, c_size_t(4))
    return result.value


def ptx(instruction: str) -> bytes:
    """A kernel that runs `instruction`, and answers 42."""
    return f""".version 8.0
.target sm_90a
.address_size 64
.visible .entry answer(.param .u64 result) {{
    .reg .b64 %address;
    {instruction};
    ld.param.u64 %address, [result];
    st.u32 [%address], 42;
    ret;
}}""".encode()
