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

# From ELF's specification.
ET_DYN = 3
EM_X86_64 = 62
EV_CURRENT = 1
PF_W = 2
PF_R = 4
PT_LOAD = 1
PT_DYNAMIC = 2
PT_GNU_STACK = 0x6474E551
DT_NULL = 0
DT_NEEDED = 1
DT_STRTAB = 5
DT_SYMTAB = 6
DT_STRSZ = 10
DT_SYMENT = 11
DT_RPATH = 15
# 64 bits, little-endian, version 1.
ELF_IDENTITY = b"\x7fELF\2\1\1"
ELF_HEADER = struct.Struct("16s2HI3QI6H")
PROGRAM_HEADER = struct.Struct("2I6Q")
DYNAMIC_ENTRY = struct.Struct("2Q")
NULL_SYMBOL = bytes(24)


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
        _route_ctypes_through(library.dlsym)


def _address(function: Any) -> int | None:  # noqa: ANN401
    return ctypes.cast(function, ctypes.c_void_p).value


def _route_ctypes_through(dlsym: Any) -> None:  # noqa: ANN401
    """A library's own `dlsym` cannot come before the C library's any more, so ctypes is made to ask it as well."""
    dlsym.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
    dlsym.restype = ctypes.c_void_p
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
    strings = b"\0"
    dynamic = []
    for tag, text in [(DT_RPATH, str(folder)), *((DT_NEEDED, name) for name in names)]:
        dynamic.append((tag, len(strings)))
        strings += os.fsencode(text) + b"\0"

    # The file is the header, the segments, the table of symbols, the dynamic section and the strings, in that order.
    segment_count = 3
    further_entries = 5
    symbols_at = ELF_HEADER.size + segment_count * PROGRAM_HEADER.size
    dynamic_at = symbols_at + len(NULL_SYMBOL)
    strings_at = dynamic_at + (len(dynamic) + further_entries) * DYNAMIC_ENTRY.size
    dynamic += [
        (DT_SYMTAB, symbols_at),
        (DT_SYMENT, len(NULL_SYMBOL)),
        (DT_STRTAB, strings_at),
        (DT_STRSZ, len(strings)),
        (DT_NULL, 0),
    ]
    segments = [
        _segment(PT_LOAD, 0, strings_at + len(strings), alignment=4096),
        _segment(PT_DYNAMIC, dynamic_at, strings_at, alignment=8),
        _segment(PT_GNU_STACK, 0, 0, alignment=16),
    ]
    entries = (DYNAMIC_ENTRY.pack(tag, value) for tag, value in dynamic)
    return b"".join([_elf_header(segment_count), *segments, NULL_SYMBOL, *entries, strings])


def _elf_header(segment_count: int) -> bytes:
    """The program headers follow it at once, and there are no sections."""
    fields = {
        "e_ident": ELF_IDENTITY,
        "e_type": ET_DYN,
        "e_machine": EM_X86_64,
        "e_version": EV_CURRENT,
        "e_entry": 0,
        "e_phoff": ELF_HEADER.size,
        "e_shoff": 0,
        "e_flags": 0,
        "e_ehsize": ELF_HEADER.size,
        "e_phentsize": PROGRAM_HEADER.size,
        "e_phnum": segment_count,
        "e_shentsize": 0,
        "e_shnum": 0,
        "e_shstrndx": 0,
    }
    return ELF_HEADER.pack(*fields.values())


def _segment(kind: int, start: int, end: int, alignment: int) -> bytes:
    """It has the same offsets and size in memory as in the file."""
    return PROGRAM_HEADER.pack(kind, PF_R | PF_W, start, start, start, end - start, end - start, alignment)
