"""Learns from the driver's log what it could not do.

The driver tells the user of each unsupported feature only once, but logs every failed call, and so do the
drivers of child processes.
"""

from __future__ import annotations

import functools
import os
import re
import tempfile
from typing import IO

# A line's code is not enough: NVIDIA's driver answers some wrong calls with `CUDA_ERROR_NOT_SUPPORTED` too.
REFUSAL = re.compile(
    r"""returned\ CUDA_ERROR_(?:
        NO_BINARY_FOR_GPU
        | \w+(?=:\ .*\ (?:is|are)\ not\ supported)
        | (?:NOT_SUPPORTED|INVALID_CLUSTER_SIZE)(?=:\ the\ device\ has\ no\ )
    ):\ (.*)""",
    re.VERBOSE,
)


@functools.cache
def _log() -> IO[bytes]:
    """One for the life of the process, since the driver opens it only once."""
    return tempfile.NamedTemporaryFile(prefix="understudy-log-")  # noqa: SIM115


def start_logging() -> None:
    os.environ["CUDA_LOG_FILE"] = _log().name


def take() -> list[str]:
    """The reasons for the refusals since the last call."""
    return REFUSAL.findall(_log().read().decode(errors="replace"))
