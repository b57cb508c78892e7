"""Runs CUDA code without an NVIDIA GPU. Call `activate()` first; importing this package changes nothing."""

from ._activation import activate
from ._errors import ActivationError, TooLateError

__all__ = ["ActivationError", "TooLateError", "activate"]
