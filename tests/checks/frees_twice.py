"""Frees memory twice, from several kinds of frame. A comment marks each line that a report must name."""

import ctypes
import functools
import sys
import threading
from collections.abc import Iterator

# The first releases the interpreter's lock for a call, and the second keeps it.
cuda = {"released": ctypes.CDLL, "held": ctypes.PyDLL}[sys.argv[1]]("libcuda.so.1")
context = ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)

package: dict = {}
exec(compile("def call(f, x): f(x)", "/opt/env/site-packages/client.py", "exec"), package)


def größe() -> ctypes.c_uint64:
    pointer = ctypes.c_uint64()
    cuda.cuMemAlloc_v2(ctypes.byref(pointer), 64)  # made
    cuda.cuMemFree_v2(pointer)  # freed
    return pointer


def generator() -> Iterator[None]:
    yield cuda.cuMemFree_v2(größe())  # generator


class Owner:
    def __del__(self) -> None:
        cuda.cuMemFree_v2(größe())  # __del__


def threaded() -> None:
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemFree_v2(größe())  # threaded


def through_a_package() -> None:
    functools.partial(package["call"], cuda.cuMemFree_v2)(größe())  # through_a_package


list(generator())  # <module>
Owner()
thread = threading.Thread(target=threaded)
thread.start()
thread.join()
through_a_package()
