"""A program's own classes: the plain values that stand in for their objects, and the objects made from those."""

import argparse
import collections
import copy
import dataclasses
import enum
import pathlib
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any

NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


def namespace(kind: type, attributes: Mapping[str, Any]) -> Any:
    made = kind()
    vars(made).update(attributes)  # Not as keywords, since one may be called "self".
    return made


# Each gives an object of exactly the base, whatever a subclass overrides.
_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    tuple: tuple,
    frozenset: frozenset,
    list: list,
    set: set,
    collections.deque: lambda items: collections.deque(items, items.maxlen),
    pathlib.PosixPath: pathlib.PosixPath,
    pathlib.PurePosixPath: pathlib.PurePosixPath,
    argparse.Namespace: lambda value: namespace(argparse.Namespace, vars(value)),
    types.SimpleNamespace: lambda value: namespace(types.SimpleNamespace, vars(value)),
}


def name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def base_of(kind: type) -> type | None:
    """The standard type of which this is a proper subclass."""
    if kind in _BASES or kind is bool:
        return None
    return next((base for base in _BASES if issubclass(kind, base)), None)


def as_base(value: Any, base: type) -> Any:
    return _BASES[base](value)


def from_base(kind: type, base: Any, value: Any) -> Any:
    """Goes round the subclass's own constructor, which may take any arguments."""
    if issubclass(base, pathlib.PurePath) or hasattr(kind, "n_sequence_fields"):  # Those are tuples written in C.
        return kind(value)
    made = base.__new__(kind, value)
    if base in NAMESPACES:
        vars(made).update(vars(value))
    elif base is collections.deque:
        base.__init__(made, value, value.maxlen)
    elif base in (list, set):
        base.__init__(made, value)
    return made


def fields_of(value: Any) -> dict[str, Any]:
    """Those of a dataclass that have been set."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if hasattr(value, field.name)}


def goes_by_fields(value: Any, children: Mapping[Any, Any] | None) -> bool:
    """Whether this is a dataclass, and all its `children` as a pytree, if it is one, are among its fields."""
    return dataclasses.is_dataclass(type(value)) and (children is None or children.keys() <= fields_of(value).keys())


def _slots_of(value: Any) -> dict[str, Any]:
    state = None if isinstance(value, pathlib.PurePath | type) else object.__getstate__(value)  # A path's are caches.
    return state[1] if isinstance(state, tuple) else {}


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object holds beside its fields or items."""
    if isinstance(value, (enum.Enum, *NAMESPACES)):
        return {}
    fields = fields_of(value) if dataclasses.is_dataclass(value) else {}
    attributes = {**getattr(value, "__dict__", {}), **_slots_of(value)}
    return {name: item for name, item in attributes.items() if name not in fields and not name.startswith("__")}


def with_attributes(made: Any, attributes: Mapping[str, Any]) -> Any:
    for name, value in attributes.items():
        object.__setattr__(made, name, value)  # The class may be frozen.
    return made


def mapping_like(template: Mapping[Any, Any], items: Mapping[Any, Any]) -> Any:
    if not isinstance(template, dict):
        return type(template)(dict(items))  # type: ignore[call-arg]
    made = copy.copy(template)  # Which keeps a default_factory, for one.
    made.clear()
    for key, item in items.items():
        made[key] = item
    return made


def pytree_children(value: Any) -> dict[Any, Any] | None:
    """None unless the object's class is registered with JAX. Never imports JAX: without it, none is."""
    if "jax" not in sys.modules or isinstance(value, tuple | list | type | None):
        return None
    from tsrdb import _jax

    return _jax.children(value)
