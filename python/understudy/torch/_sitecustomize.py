"""What Python runs as it starts under `understudy run`, which puts this file on `PYTHONPATH` as `sitecustomize.py`.

It hooks the import of PyTorch, and then runs any other `sitecustomize`.
It must parse in every Python, however old.
"""

import os
import sys

if sys.version_info >= (3, 9):  # noqa: UP036
    __import__("_understudy_torch").enable()

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# Runs the file that this one has hidden. If there is none, the error is the one that Python expects and ignores.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
