"""Puts a process that has already started on Understudy's driver.

Every reason to refuse is looked for before anything is changed. A process that is half on our driver would fail much
later, and far from the cause.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
import threading
from pathlib import Path

from . import _command, _loader, torch
from ._errors import ActivationError, TooLateError

DRIVER = "libcuda.so.1"
CUDA_ERROR_NOT_INITIALIZED = 3

# Whoever loaded one of these has another driver, has looked for one, or holds a compiler that will leave PTX out.
TOO_LATE_LIBRARIES = re.compile(r"lib(cuda|cudart|nvidia-ml|nvrtc|nvJitLink)\b.*\.so")
# These read their variables, or look for the driver, when they are imported.
TOO_LATE_MODULES = ("cupy", "numba.cuda", "pycuda.compiler")

_lock = threading.Lock()


def activate(**settings: object) -> None:
    """Runs the CUDA code of this process, and of those that it starts, as `understudy run` would.

    Call it before importing anything that uses CUDA. The settings are the command's flags, with `_` for `-`:
    `activate(devices=2, memory="8GiB")`. Calling it again, or under `understudy run`, does no harm.

    Raises `TooLateError` if the process has gone too far without Understudy, or has started the driver with other
    settings, and `ActivationError` for any other failure, such as a bad setting.
    """
    flags = _command.flags(settings)
    with _lock:
        running = _running_command()
        if running is None:
            _refuse_if_late()
        command = running or _command.find()
        wanted = _command.variables(command, flags)
        changes = {name: value for name, value in wanted.items() if os.environ.get(name) != value}
        if running is None:
            _load(_command.folder(command, flags), wanted.get("LD_PRELOAD", ""))
        else:
            _refuse_if_started(changes)
        os.environ.update(changes)
        torch.enable()


def _running_command() -> Path | None:
    """The command whose driver the process has already. It may be another installation's, as in a CI job."""
    driver = _loader.loaded(DRIVER)
    command = os.environ.get("UNDERSTUDY_COMPILER")
    if driver and command and driver.resolve() == (_command.folder(Path(command), []) / DRIVER).resolve():
        return Path(command)
    return None


def _refuse_if_late() -> None:
    done = [f"imported {module}" for module in TOO_LATE_MODULES if module in sys.modules]
    done += [f"loaded {file}" for file in sorted(_loader.mapped_files()) if TOO_LATE_LIBRARIES.match(file.name)]
    if done:
        raise TooLateError(
            f"it is too late to activate Understudy: this process has already {done[0]}. Activate it before importing "
            "anything that uses CUDA (in a notebook, restart the kernel first), or start the program with "
            "`understudy run`"
        )


def _refuse_if_started(changes: dict[str, str]) -> None:
    settings = [f"{name}={value}" for name, value in changes.items() if name.startswith("UNDERSTUDY_")]
    if settings and ctypes.CDLL(DRIVER).cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != CUDA_ERROR_NOT_INITIALIZED:
        raise TooLateError(
            f"it is too late to set {', '.join(settings)}: the driver has started, and reads its settings only once "
            "(in a notebook, restart the kernel)"
        )


def _load(folder: Path, preloads: str) -> None:
    libraries = sorted(file.name for file in folder.glob("lib*.so*"))
    # The list keeps the user's own entries, and gives ours without their folder if its name has a space.
    preloaded = [name for name in (Path(entry).name for entry in preloads.split(":")) if name in libraries]
    try:
        for name in preloaded:
            _loader.preload(folder / name)
        _loader.make_known(folder, libraries)
    except OSError as error:
        raise ActivationError(f"cannot load Understudy's libraries: {error}") from error
