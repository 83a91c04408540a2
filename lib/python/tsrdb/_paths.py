"""Paths that Python code handles before the library sees them."""

import os

from tsrdb import _core


def is_url(path: str | os.PathLike[str]) -> bool:
    return _core.is_url(os.fsencode(path))


def is_pack(path: str | bytes | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # Or the first slice sets off a read-ahead.
        return _core.starts_as_pack(file.read(64))


def local(path: str | os.PathLike[str]) -> str:
    """The path as it was given. Raises ValueError for a URL."""
    _core.check_local_path(os.fsencode(path))
    return os.fspath(path)


def absolute(path: str | os.PathLike[str]) -> str:
    """In place of os.path.abspath, which would turn a URL into a local path."""
    return os.path.abspath(local(path))
