"""Runs PyTorch's own CUDA operators with its CPU code, on the CUDA tensors' memory. Other kernels go to the driver.

`understudy run` and `activate()` turn this on. Importing this module changes nothing, and never imports PyTorch.

The command carries a copy of this folder for Pythons that lack the package, so nothing here imports from outside it.
Every Python under `understudy run` loads this file, which is why it imports so little.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

__all__ = ["enable"]


def enable() -> None:
    """Takes over PyTorch's CUDA operators, now or when PyTorch is imported. Calling it again does no harm.

    Nothing happens to a PyTorch without CUDA, or in a process that is not on Understudy's CPU back end.
    """
    if "torch" in sys.modules:
        _take_over(sys.modules["torch"])
    elif not any(isinstance(finder, _ImportHook) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ImportHook())


class _ImportHook:
    """A meta path finder that leaves the search for PyTorch to the others, and wraps the loader that they choose."""

    def __init__(self) -> None:
        # Stops a recursion with another tool's finder that also asks all the others.
        self.is_searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch" or self.is_searching:
            return None
        from importlib.util import find_spec

        self.is_searching = True
        try:
            spec = None if name in sys.modules else find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.loader and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_take_over(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _take_over(module)

            spec.loader.exec_module = execute_and_take_over  # type: ignore[method-assign]
        return spec


def _take_over(torch: ModuleType) -> None:
    has_cuda = getattr(getattr(torch, "version", None), "cuda", None)
    # The mark is on PyTorch, since the command's copy of this module may be loaded beside the package's.
    if not has_cuda or hasattr(torch, "_understudy") or not _is_on_cpu_back_end():
        return
    torch._understudy = None  # type: ignore[attr-defined]
    try:
        from . import _registry

        torch._understudy = _registry.register()  # type: ignore[attr-defined]
    except Exception as error:
        # A program that uses PyTorch only on the CPU must still run.
        print(f"understudy: the CUDA operators of PyTorch {torch.__version__} cannot run: {error!r}", file=sys.stderr)


def _is_on_cpu_back_end() -> bool:
    """The driver is not started to find out, since a process that has started it cannot fork."""
    if os.environ.get("UNDERSTUDY_BACKEND", "").strip().lower() not in ("", "cpu"):
        return False
    import ctypes

    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    with open("/proc/self/maps", "rb") as maps:
        files = {line.split(maxsplit=5)[-1].rstrip(b"\n") for line in maps}
    return any(_is_ours(file) for file in files if os.path.basename(file).startswith(b"libcuda.so"))


def _is_ours(library: bytes) -> bool:
    import mmap

    # The kernel adds this if the file has been replaced since it was loaded.
    library = library.removesuffix(b" (deleted)")
    try:
        with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(b"UNDERSTUDY_ENGINE") >= 0
    except OSError:
        return False
