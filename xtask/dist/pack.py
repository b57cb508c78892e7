"""Packs a built `understudy` into a tarball, a wheel and a zip for Windows, and lists their checksums.

The tarball is what `understudy install` writes. A wheel cannot hold links, and two copies of the driver would be two
drivers, so it has only the command, which writes out the libraries that it carries when they are first needed.
"""

import argparse
import base64
import hashlib
import stat
import subprocess
import tarfile
import tempfile
import time
import zipfile
from pathlib import Path

import licences

REPOSITORY = Path(__file__).resolve().parents[2]
TARBALL = "understudy-x86_64-linux.tar.gz"
ZIP = "understudy-x86_64-windows.zip"
# The files of the zip, and where cargo leaves each.
FOR_WINDOWS = {
    "understudy.exe": "understudy.exe",
    "nvcuda.dll": "deps/cuda.dll",
    "understudy_hook.dll": "deps/understudy_hook.dll",
}
OLDEST_PYTHON = "3.9"
# What pip before 20.3 calls a platform.
OLDER_NAMES = {"manylinux_2_17_x86_64": ["manylinux2014_x86_64"]}

Files = dict[str, bytes]


def write_tarball(path: Path, command: Path, notices: Files, level: int) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mtime = int(member.mtime)
        member.mode = 0o755 if member.mode & stat.S_IXUSR else 0o644
        return member

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        subprocess.run([command, "install", folder], check=True, stdout=subprocess.DEVNULL)
        (folder / "licenses").mkdir()
        for name, text in notices.items():
            (folder / "licenses" / name).write_bytes(text)
        with tarfile.open(path, "w:gz", compresslevel=level) as archive:
            archive.add(folder, "understudy", filter=without_owner)


def write_zip(path: Path, command: Path, notices: Files, level: int) -> None:
    files = {name: (command.parent / built).read_bytes() for name, built in FOR_WINDOWS.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
        for name, content in (files | {f"licenses/{name}": text for name, text in notices.items()}).items():
            archive.writestr(f"understudy/{name}", content)


def programs(command: Path, development: bool) -> Files:
    """The command. A development build carries no libraries, and finds them in `deps` beside itself."""
    deps = command.parent / "deps"
    libraries = [deps / "libcuda.so", *sorted(deps.glob("libunderstudy_*.so"))] if development else []
    return {str(file.relative_to(command.parent)): file.read_bytes() for file in [command, *libraries]}


def python_package() -> Files:
    root = REPOSITORY / "python"
    sources = [file for file in (root / "understudy").rglob("*") if file.suffix in (".py", ".typed")]
    return {str(file.relative_to(root)): file.read_bytes() for file in sorted(sources)}


def lines(*texts: str) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


def write_wheel(
    out: Path, package: licences.Package, platform: str, scripts: Files, notices: Files, level: int
) -> Path:
    release = f"understudy-{package['version']}"
    platforms = [platform, *OLDER_NAMES.get(platform, [])]
    about = f"{release}.dist-info"
    executables = {f"{release}.data/scripts/{name}": content for name, content in scripts.items()}
    files = python_package() | executables | {f"{about}/licenses/{name}": text for name, text in notices.items()}
    files[f"{about}/METADATA"] = lines(
        "Metadata-Version: 2.4",
        "Name: understudy",
        f"Version: {package['version']}",
        f"Summary: {package['description']}",
        f"License-Expression: {package['license']}",
        *(f"License-File: {name}" for name in notices),
        "Classifier: Framework :: Pytest",
        f"Requires-Python: >={OLDEST_PYTHON}",
        "Description-Content-Type: text/markdown",
        "",
        (REPOSITORY / "python/README.md").read_text("utf-8"),
    )
    tags = (f"Tag: py3-none-{name}" for name in platforms)
    files[f"{about}/WHEEL"] = lines("Wheel-Version: 1.0", "Generator: understudy", "Root-Is-Purelib: false", *tags)
    files[f"{about}/entry_points.txt"] = lines("[pytest11]", "understudy = understudy.pytest_plugin")
    files[f"{about}/RECORD"] = lines(*(record(*file) for file in files.items()), f"{about}/RECORD,,")

    path = out / f"{release}-py3-none-{'.'.join(sorted(platforms))}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime()[:6])
            entry.external_attr = (stat.S_IFREG | (0o755 if name in executables else 0o644)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, level)
    return path


def record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the built executable")
    parser.add_argument("for_windows", type=Path, help="the same for Windows, where cargo built it")
    parser.add_argument("out", type=Path, help="the folder to write into")
    parser.add_argument("--platform", default="linux_x86_64", help="the wheel's platform tag")
    parser.add_argument(
        "--toolchain",
        type=Path,
        help="the conda environment that a release was linked from. Without it, the command is a development build",
    )
    arguments = parser.parse_args()
    out = arguments.out
    development = arguments.toolchain is None
    # Only tests read a development build's files, and compressing them would take longer than the tests do.
    level = 0 if development else 9

    workspace = licences.Workspace(REPOSITORY, "x86_64-unknown-linux-gnu")
    own = {file.name: file.read_bytes() for file in sorted(REPOSITORY.glob("LICENSE-*"))}
    notices = own | licences.on_linux(workspace, arguments.toolchain)
    out.mkdir(parents=True, exist_ok=True)
    write_tarball(out / TARBALL, arguments.command, notices, level)
    scripts = programs(arguments.command, development)
    wheel = write_wheel(out, workspace.root, arguments.platform, scripts, notices, level)
    for_windows = licences.on_windows(licences.Workspace(REPOSITORY, "x86_64-pc-windows-gnu"))
    write_zip(out / ZIP, arguments.for_windows, own | for_windows, level)
    sums = (
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}" for file in (out / TARBALL, wheel, out / ZIP)
    )
    (out / "SHA256SUMS").write_bytes(lines(*sums))


if __name__ == "__main__":
    main()
