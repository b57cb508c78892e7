"""Does in a running process what `LD_PRELOAD` and `LD_LIBRARY_PATH` do when one starts.

The loader reads those variables only once. But before it searches for a name, it looks among the names under which it
has found libraries so far, and that is what these functions fill.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import tempfile
from pathlib import Path
from typing import Any

RTLD_DI_LINKMAP = 2
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
DT_NULL, DT_NEEDED, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_RPATH = 0, 1, 5, 6, 10, 11, 15


class _LinkMap(ctypes.Structure):
    _fields_ = [("base", ctypes.c_size_t), ("name", ctypes.c_char_p)]


def loaded(name: str) -> Path | None:
    """The file of the library that answers to `name`, if there is one. Nothing is loaded."""
    try:
        library = ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return None
    link = ctypes.POINTER(_LinkMap)()
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(library._handle), RTLD_DI_LINKMAP, ctypes.byref(link))
    return Path(os.fsdecode(link.contents.name))


def mapped_files() -> set[Path]:
    entries = (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines())
    return {Path(os.fsdecode(entry[5])) for entry in entries if len(entry) == 6}


def preload(file: Path) -> None:
    """Puts the library's functions before those of every library that is loaded later."""
    library = ctypes.CDLL(str(file), mode=os.RTLD_GLOBAL)
    if hasattr(library, "dlsym") and _address(library.dlsym) != _address(ctypes.CDLL(None).dlsym):
        _have_ctypes_ask(library.dlsym)


def _address(function: Any) -> int | None:  # noqa: ANN401
    return ctypes.cast(function, ctypes.c_void_p).value


def _have_ctypes_ask(dlsym: Any) -> None:  # noqa: ANN401
    """A library's own `dlsym` cannot come before the C library's any more, so ctypes is made to ask it as well."""
    dlsym.argtypes, dlsym.restype = [ctypes.c_void_p, ctypes.c_char_p], ctypes.c_void_p
    look_up = ctypes.CDLL.__getitem__

    @functools.wraps(look_up)
    def look_up_twice(library: ctypes.CDLL, name: str) -> object:
        function = look_up(library, name)
        address = dlsym(library._handle, os.fsencode(name))
        if address not in (None, _address(function)):
            ctypes.c_void_p.from_buffer(function).value = address
        return function

    ctypes.CDLL.__getitem__ = look_up_twice  # type: ignore[method-assign, assignment]


def make_known(folder: Path, names: list[str]) -> None:
    """Has each of `names` lead to the file in `folder`, whoever asks.

    Opening a library by its path teaches the loader only its SONAME, so `libcuda.so` would stay unknown, or lead to
    NVIDIA's. The loader learns the other names by loading an empty library that needs them.
    """
    with tempfile.NamedTemporaryFile(prefix="understudy-", suffix=".so") as file:
        file.write(_library_that_needs(folder, names))
        file.flush()
        ctypes.CDLL(file.name)


def _library_that_needs(folder: Path, names: list[str]) -> bytes:
    """An ELF file without code, which therefore loads from a folder that allows no execution too."""
    header, segment, entry, symbol = (struct.Struct(form) for form in ("16s2HI3QI6H", "2I6Q", "2Q", "24x"))
    strings, dynamic = b"\0", []
    for tag, text in [(DT_RPATH, str(folder)), *((DT_NEEDED, name) for name in names)]:
        dynamic.append((tag, len(strings)))
        strings += os.fsencode(text) + b"\0"

    symbols_at = header.size + 3 * segment.size
    dynamic_at = symbols_at + symbol.size
    strings_at = dynamic_at + (len(dynamic) + 5) * entry.size
    dynamic += [(DT_SYMTAB, symbols_at), (DT_SYMENT, symbol.size), (DT_STRTAB, strings_at), (DT_STRSZ, len(strings))]
    dynamic += [(DT_NULL, 0)]
    read_and_write, shared_object, x86_64 = 6, 3, 62
    segments = [
        segment.pack(kind, read_and_write, start, start, start, end - start, end - start, alignment)
        for kind, start, end, alignment in [
            (PT_LOAD, 0, strings_at + len(strings), 4096),
            (PT_DYNAMIC, dynamic_at, strings_at, 8),
            (PT_GNU_STACK, 0, 0, 16),
        ]
    ]
    start = header.pack(
        b"\x7fELF\2\1\1", shared_object, x86_64, 1, 0, header.size, 0, 0, header.size, segment.size, 3, 0, 0, 0
    )
    return b"".join([start, *segments, symbol.pack(), *(entry.pack(*pair) for pair in dynamic), strings])
