"""The exceptions, and which of the C library's statuses gives which."""

import errno
import re


class Error(Exception):
    """The base of tsrdb's own exceptions. Bad arguments and refusals by the system raise Python's usual ones."""


class CorruptionError(Error):
    """The store, pack or remote is damaged."""


class NotFoundError(Error, KeyError, FileNotFoundError):
    """There is no such store, file, collection or tensor."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would quote the message.


class ConflictError(Error):
    """Another writer changed what this operation relied on. Nothing was committed."""


class OutcomeUnknownError(Error):
    """The commit is visible, but may not survive a power loss."""


class FormatError(Error, ValueError):
    """A file or directory is not what it should be: not a store, cut short, or against the rules of its format."""


class UnsupportedError(Error):
    """The input is sound, but beyond this release or the chosen format."""


class DeviceError(Error, RuntimeError):
    """A GPU or its driver is absent, or has failed."""


class RefusedError(Error, PermissionError):
    """A remote denies the request, or there are no credentials for it."""


class UnreachableError(Error, ConnectionError):
    """A remote gave no usable answer, however often it was asked."""


# The numbers are those of tsr_status.
_IO, _NOT_FOUND, _EXISTS = 3, 4, 5
_CLASSES: dict[int, type[Exception]] = {
    2: MemoryError,
    6: FormatError,
    7: CorruptionError,
    8: UnsupportedError,
    9: ConflictError,
    11: OutcomeUnknownError,
    14: IndexError,
    21: FormatError,
    22: FormatError,
    23: FormatError,
    24: DeviceError,
    25: RefusedError,
    26: UnreachableError,
}

_KEYWORDS = {
    "--cast": "cast=",
    "--dequantize": "dequantize=True",
    "--force": "force=True",
    "--format": "format=",
    "--glob": "glob=",
    "--no-side-files": "side_files=False",
    "--replace": "replace=True",
    "--resend": "resend=True",
    "--shard-size": "shard_size=",
    "--strip-prefix": "strip_prefix=",
    "--skip-unsupported": "skip_unsupported=True",
}


def in_python_terms(message: str) -> str:
    """The library's messages name options as the command spells them."""
    return re.sub(r"(?<![\w/-])--[a-z-]+", lambda option: _KEYWORDS.get(option[0], option[0]), message)


def from_status(status: int, system_error: int, raw_message: bytes) -> Exception:
    message = in_python_terms(raw_message.decode(errors="backslashreplace"))
    if status == _IO:
        return OSError(system_error or errno.EIO, message)
    if status == _NOT_FOUND:
        missing = NotFoundError(message)
        missing.errno = system_error or None
        return missing
    if status == _EXISTS:
        return FileExistsError(errno.EEXIST, message)
    return _CLASSES.get(status, ValueError)(message)
