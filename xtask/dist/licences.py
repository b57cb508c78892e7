"""Gathers the licences of what is linked into a release: crates, Rust's library, and the toolchains' libraries."""

import functools
import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# An entry of `cargo metadata`.
Package = dict[str, Any]
# What a licence is for, and its text.
Notice = tuple[str, str]

LICENCE_FILE = re.compile("licen[cs]e|copying|copyright|notice|unlicense", re.IGNORECASE)
# The conda packages whose archives are linked.
LINKED = ["llvmdev", "zlib", "zstd-static", "libstdcxx-devel_linux-64"]
# What MinGW links into a program, and Debian's packages that hold the licences.
FROM_MINGW = {"MinGW-w64 runtime": "mingw-w64-common", "libgcc and libstdc++": "gcc-mingw-w64-base"}


def output(*command: str, folder: Path | None = None) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


class Workspace:
    def __init__(self, repository: Path, target: str) -> None:
        question = ["metadata", "--locked", "--format-version=1", f"--filter-platform={target}"]
        metadata = json.loads(output(os.environ.get("CARGO", "cargo"), *question, folder=repository))
        self.packages: dict[str, Package] = {package["id"]: package for package in metadata["packages"]}
        self.dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
        self.members: list[str] = metadata["workspace_members"]
        self.root = self.packages[metadata["resolve"]["root"]]

    def linked_crates(self) -> list[Package]:
        """Other people's crates, but for those that only run in the build or in tests."""
        seen = set(self.members)
        waiting = list(self.members)
        while waiting:
            for dependency in self.dependencies[waiting.pop()]:
                name = dependency["pkg"]
                is_macro = any("proc-macro" in target["kind"] for target in self.packages[name]["targets"])
                if name not in seen and not is_macro and any(use["kind"] is None for use in dependency["dep_kinds"]):
                    seen.add(name)
                    waiting.append(name)
        return [self.packages[name] for name in sorted(seen.difference(self.members))]


@functools.cache
def rust_documents() -> Path:
    return Path(output("rustc", "--print=sysroot").strip()) / "share/doc/rust"


def notices(release: str, expression: str, files: Iterable[Path]) -> list[Notice]:
    """A package that only names its licences gets their standard texts, which come with Rust."""
    names = set(re.findall(r"[\w.-]+", expression.replace("-only", "-or-later"))) - {"AND", "OR", "WITH"}
    found = [file for file in files if file.is_file()] or [rust_documents() / f"licenses/{name}.txt" for name in names]
    if not all(file.exists() for file in found):
        raise SystemExit(f"error: {release} does not come with the text of its licence, {expression}")
    return [(f"{release} ({expression})", file.read_text("utf-8", "replace").strip()) for file in sorted(found)]


def of_crate(crate: Package) -> list[Notice]:
    files = (file for file in Path(crate["manifest_path"]).parent.iterdir() if LICENCE_FILE.match(file.name))
    return notices(f"{crate['name']} {crate['version']}", crate["license"] or "see below", files)


def of_conda_package(toolchain: Path, name: str) -> list[Notice]:
    (about,) = (json.loads(file.read_bytes()) for file in toolchain.glob(f"conda-meta/{name}-[0-9]*.json"))
    files = Path(about["extracted_package_dir"]).glob("info/licenses/**/*")
    return notices(f"{name} {about['version']}", about["license"], files)


def on_linux(workspace: Workspace, toolchain: Path | None) -> dict[str, bytes]:
    linked = [notice for name in LINKED for notice in of_conda_package(toolchain, name)] if toolchain else []
    return of_others(workspace, linked)


def on_windows(workspace: Workspace) -> dict[str, bytes]:
    (bindings,) = (crate for crate in workspace.linked_crates() if crate["name"] == "detours-sys2")
    found = notices("Detours", "MIT", Path(bindings["manifest_path"]).parent.glob("deps/*/LICENSE.md"))
    found += [
        (name, Path(f"/usr/share/doc/{package}/copyright").read_text("utf-8")) for name, package in FROM_MINGW.items()
    ]
    return of_others(workspace, found)


def of_others(workspace: Workspace, found: list[Notice]) -> dict[str, bytes]:
    """The files to ship for these and the crates, by name. A text that several packages share stands once."""
    found += [notice for crate in workspace.linked_crates() for notice in of_crate(crate)]
    titles: dict[str, list[str]] = {}
    for title, text in found:
        titles.setdefault(text, []).append(title)
    rule = "=" * 80
    parts = ["\n".join([rule, *names, rule, "", text, ""]) for text, names in titles.items()]
    return {
        "THIRD-PARTY.txt": "\n".join(parts).encode(),
        "RUST-LIBRARY.html": (rust_documents() / "COPYRIGHT-library.html").read_bytes(),
    }
