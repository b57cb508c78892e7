"""Draws a CUDA generator's numbers from a CPU generator.

The CUDA generator's seed and offset remain the whole state, so seeding, saving and restoring it work as they always do.
"""

from __future__ import annotations

import hashlib
import threading

import torch

# PyTorch's offsets are multiples of this.
STEP = 4
# An odd multiplier, as in Fibonacci hashing, gives different offsets different seeds.
GOLDEN_RATIO_PRIME = 0x9E3779B1

_lock = threading.Lock()


def host_seed(seed: int, offset: int) -> int:
    """The 32 bits that seed the CPU's generator: different for each offset, and unrelated to `seed` on the CPU."""
    first = int.from_bytes(hashlib.sha256(seed.to_bytes(8, "little")).digest()[:4], "little")
    return (first + offset // STEP * GOLDEN_RATIO_PRIME) % 2**32


def draw(generator: torch.Generator | None, device: torch.device) -> torch.Generator:
    """A CPU generator for one operator. The CUDA generator moves on."""
    if generator is None:
        generator = torch.cuda.default_generators[device.index]
    if generator.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{generator.device.type}'")
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + STEP)
    return torch.Generator("cpu").manual_seed(host_seed(generator.initial_seed(), offset))
