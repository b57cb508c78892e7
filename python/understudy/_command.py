"""Finds the `understudy` command, and asks it what a process needs. The package repeats none of its rules."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from ._errors import ActivationError

NAME = "understudy"


def find() -> Path:
    """The command that was installed with this package, or else the one on the search path."""
    for candidate in _candidates():
        if candidate.is_file():
            return candidate
    raise ActivationError(f"the `{NAME}` command is missing: install the package again")


def _candidates() -> Iterator[Path]:
    # Imported late because it is slow, and every run of pytest imports this module.
    from importlib import metadata

    site = Path(__file__).parent.parent
    # `pip install --target` puts it here, and records another place.
    if any(site.glob(f"{NAME}-*.dist-info")):
        yield site / "bin" / NAME
    for distribution in metadata.distributions(name=NAME, path=[str(site)]):
        yield from (site / file for file in distribution.files or [] if file.name == NAME)
    if on_path := shutil.which(NAME):
        yield Path(on_path)


def flags(settings: Mapping[str, object]) -> list[str]:
    """`cache_dir="x"` is `--cache-dir=x`. `True` and `False` are `on` and `off`, and `None` leaves a setting alone."""

    def text(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)

    return [f"--{name.replace('_', '-')}={text(value)}" for name, value in settings.items() if value is not None]


def variables(command: Path, settings: list[str]) -> dict[str, str]:
    """What `understudy run` would set."""
    words = shlex.split(_env(command, "shell", settings))
    # Each line is `export NAME=VALUE`.
    return {name: value for name, _, value in (word.partition("=") for word in words[1::2])}


def folder(command: Path, settings: list[str]) -> Path:
    """Where the libraries are."""
    return Path(_env(command, "path", settings).removesuffix("\n"))


def _env(command: Path, form: str, settings: list[str]) -> str:
    try:
        run = subprocess.run(
            [str(command), "env", "--format", form, *settings], stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise ActivationError(f"cannot run {command}: {error.strerror}") from error
    if run.returncode != 0:
        # The usage that follows a bad flag is the command's, and no help in Python.
        complaint = run.stderr.decode(errors="replace").partition("\nUsage:")[0].strip()
        complaint = complaint.removeprefix("error: ").removeprefix(f"{NAME}: ")
        raise ActivationError(complaint or f"{command} ended with status {run.returncode}")
    return os.fsdecode(run.stdout)
