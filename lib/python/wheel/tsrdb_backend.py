"""The build backend: scikit-build-core's, after which auditwheel makes the wheel a manylinux one.

Where it cannot, the wheel keeps the tag of this machine alone and uses this machine's libraries.
"""

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from scikit_build_core import build as scikit_build
from scikit_build_core.build import *  # noqa: F403  The other hooks stay as they are.


class NotPortable(Exception):
    """Why the wheel cannot be made to run on other machines."""


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        wheel = work / scikit_build.build_wheel(name, config_settings, metadata_directory)
        try:
            wheel = made_portable(wheel, work)
        except NotPortable as reason:
            notice = f"This wheel is not manylinux, and needs the libraries of the machine that built it: {reason}"
            warn(notice)
            with contextlib.suppress(NotPortable):  # pip hides the output of a build that works, so keep a copy.
                tree = unpack(wheel, work)
                (dist_info(tree) / "NOT-MANYLINUX.txt").write_text(notice + "\n")
                wheel = pack(tree, work)
        return Path(shutil.copy(wheel, wheel_directory)).name


def made_portable(wheel: Path, work: Path) -> Path:
    tree = unpack(wheel, work)
    # manylinux takes libexpat.so.1 for granted, but slim container images lack it. Under another name it is bundled.
    for binary in ("_core.abi3.so", "_bin/tsrdb"):
        run("patchelf", "--replace-needed", "libexpat.so.1", "libexpat.so", tree / "tsrdb" / binary)
    repaired = output_of(work, "auditwheel", "repair", pack(tree, work), "--zip-compression-level=0", "--wheel-dir")
    tree = unpack(repaired, work)
    add_licences(tree)
    return pack(tree, work)


def add_licences(tree: Path) -> None:
    licences = dist_info(tree) / "licenses"
    licences.mkdir(exist_ok=True)
    libraries = {re.sub(r"-[0-9a-f]{8}(?=\.)", "", file.name): file.name for file in tree.glob("tsrdb.libs/*")}
    for library, package in debian_packages(libraries).items():
        copyright = Path("/usr/share/doc", package, "copyright")
        if copyright.exists():
            shutil.copyfile(copyright, licences / f"{libraries.pop(library)}.txt")
            for cited in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", copyright.read_text(errors="replace")):
                with contextlib.suppress(FileNotFoundError):
                    shutil.copy(cited, licences)
    if libraries:
        notice = f"Before passing this wheel on, add the licences of: {', '.join(sorted(libraries))}"
        warn(notice)
        (licences / "MISSING.txt").write_text(notice + "\n")


def debian_packages(libraries: Iterable[str]) -> dict[str, str]:
    """The package of each library that has one. auditwheel's own list misses those that dpkg knows under /lib."""
    if not shutil.which("dpkg-query"):
        return {}
    patterns = [f"*/lib/*-linux-*/{library}" for library in libraries]
    found = subprocess.run(["dpkg-query", "--search", *patterns], capture_output=True, text=True, check=False).stdout
    return {library: package for package, library in re.findall(r"^([^:\s]+):.*/(.+)$", found, re.MULTILINE)}


def warn(notice: str) -> None:
    print(f"WARNING: {notice}", file=sys.stderr)


def run(*argv: str | Path) -> None:
    try:
        subprocess.run(argv, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    except OSError as error:
        raise NotPortable(error) from None
    except subprocess.CalledProcessError as error:
        raise NotPortable(f"`{' '.join(map(str, argv))}` failed:\n{error.output}") from None


def output_of(work: Path, module: str, *arguments: str | Path) -> Path:
    """Runs a tool with a new folder as its last argument, and returns the one thing that it leaves there."""
    folder = Path(tempfile.mkdtemp(dir=work))
    run(sys.executable, "-m", module, *arguments, folder)
    (output,) = folder.iterdir()
    return output


def unpack(wheel: Path, work: Path) -> Path:
    return output_of(work, "wheel", "unpack", wheel, "--dest")


def pack(tree: Path, work: Path) -> Path:
    return output_of(work, "wheel", "pack", tree, "--dest-dir")


def dist_info(tree: Path) -> Path:
    return next(tree.glob("*.dist-info"))
