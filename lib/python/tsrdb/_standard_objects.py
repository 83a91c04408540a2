"""Rebuilds the standard objects of an imported pickle, for writing them out again.

A file's class name only ever picks from the tables here: nothing is imported or looked up by it.
"""

import argparse
import collections
import datetime
import decimal
import fractions
import pathlib
import types
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.torch_version import TorchVersion


class _WindowsPath:
    """Only Windows can make one, but any system can write one."""

    def __init__(self, *parts: str) -> None:
        self._parts = pathlib.PureWindowsPath(*parts).parts

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return pathlib.WindowsPath, self._parts


def _fraction(*terms: Any) -> fractions.Fraction:
    return fractions.Fraction(*map(int, terms[0].split("/") if isinstance(terms[0], str) else terms))


def _deque(*args: Any) -> collections.deque[Any]:
    """The importer gives a container's items as its last argument."""
    items = args[-1] if args and isinstance(args[-1], list) else args[0] if args else ()
    return collections.deque(items, next((arg for arg in args if isinstance(arg, int)), None))


def _numpy_dtype(args: list[Any], state: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(str(args[0]))
    if dtype.kind not in "biufc":
        raise ValueError("the rest need more of their state")
    return dtype.newbyteorder(state[1])


def _with_attributes(kind: type) -> Callable[[list[Any], Any], Any]:
    def make(args: list[Any], state: Any) -> Any:
        value = kind(*args)
        vars(value).update(state or {})
        return value

    return make


_LAYOUTS = {str(value): value for value in vars(torch).values() if type(value) is torch.layout}
_PATHS: dict[str, Callable[..., Any]] = {
    "PosixPath": pathlib.PosixPath,
    "PurePosixPath": pathlib.PurePosixPath,
    "PureWindowsPath": pathlib.PureWindowsPath,
    "WindowsPath": _WindowsPath,
}

# Pickle's protocols before 3 use Python 2's names, and Python 3.13 has its paths in pathlib._local.
_FROM_ARGUMENTS: dict[str, Callable[..., Any]] = {
    **{f"{module}.{name}": kind for module in ("pathlib", "pathlib._local") for name, kind in _PATHS.items()},
    "builtins.range": range,
    "builtins.xrange": range,
    "builtins.slice": slice,
    "collections.deque": _deque,
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime,
    "datetime.time": datetime.time,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    "decimal.Decimal": decimal.Decimal,
    "fractions.Fraction": _fraction,
    "torch.serialization._get_layout": _LAYOUTS.__getitem__,
    "torch.torch_version.TorchVersion": TorchVersion,
}
_FROM_STATE: dict[str, Callable[[list[Any], Any], Any]] = {
    "argparse.Namespace": _with_attributes(argparse.Namespace),
    "types.SimpleNamespace": _with_attributes(types.SimpleNamespace),
    "numpy.dtype": _numpy_dtype,
    "uuid.UUID": lambda args, state: uuid.UUID(int=state["int"]),
}
_NAMED: dict[str, Any] = {
    **{
        f"builtins.{kind.__name__}": kind
        for kind in (bool, int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset)
    },
    **{f"numpy.{kind.__name__}": kind for kind in {np.dtype(code).type for code in "?bhilBHILefdFD"}},
    **{str(value): value for value in vars(torch).values() if type(value) is torch.qscheme},
    "builtins.long": int,
    "builtins.unicode": str,
    "builtins.Ellipsis": ...,
}


class Reviver:
    """Turns records of objects into objects where it can, and notes the classes for which it cannot."""

    def __init__(self) -> None:
        self.lost: dict[str, None] = {}  # In order of meeting.

    def __call__(self, record: dict[str, Any], form: str | None) -> Any:
        name, args, state = record["class"], record["args"], record["state"]
        try:
            if form == "name":
                return _NAMED[name]
            if state is None and name in _FROM_ARGUMENTS:
                return _FROM_ARGUMENTS[name](*args)
            return _FROM_STATE[name](args, state)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            self.lost[name] = None
            return record
