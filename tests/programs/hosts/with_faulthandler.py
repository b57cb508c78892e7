"""with_faulthandler.py LIBRARY before|after: outlives a kernel's fault, and dies of its own."""

import ctypes
import faulthandler
import sys

kernels = ctypes.CDLL(sys.argv[1])
if sys.argv[2] == "after":
    assert kernels.answer() == 42
# pytest does this for each of its runs.
for _ in range(10):
    faulthandler.disable()
    faulthandler.enable()
    assert kernels.answer() == 42
kernels.fault()
print("ok", flush=True)
ctypes.string_at(0)
