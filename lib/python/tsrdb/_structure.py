"""What the encoder and the decoder of nested state share. docs/python.md lists the kinds of node."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from tsrdb._classes import NAMESPACES, namespace
from tsrdb._errors import UnsupportedError

Node = Any
Path = tuple[str | int, ...]

TENSOR_CLASSES = ("torch.Tensor", "torch.nn.parameter.Parameter")


@dataclass(eq=False)
class Instance:
    """A decoded object of a program's own class, until a template makes it one again or it is left plain."""

    name: str
    value: Any  # What stands in for it: a dict of fields, an enum's value, or an object of the base class.
    fields: list[str] | None = None  # Of a named tuple.
    member: str | None = None  # Of an enum.
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class HostArray:
    """A decoded array that may become a JAX array, until it is known on which devices."""

    array: NDArray[Any]
    wanted: bool = True  # Whether it is to be a JAX array even if the template has none in its place.
    weak: bool = False
    key_impl: str | None = None


def describe(path: Path) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path) + (f" ({name_of(path)})" if len(path) > 1 else "")


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def array_names(root: Node) -> set[str]:
    """The tensors that come back as NumPy arrays, whatever the framework."""
    names, pending = set(), [root]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            if isinstance(node.get("ndarray"), str):
                names.add(node["ndarray"])
            pending += node.values()
    return names


def map_items(value: Any, item: Callable[[Any, Any], Any], key: Callable[[Any], Any]) -> Any:
    """A copy of a standard container, with item(place, old) for each item, and key(old) for each key or member of a
    set. Any other value is returned as it is."""
    kind = type(value)
    if kind in (list, tuple, deque):
        items = [item(index, old) for index, old in enumerate(value)]
        return deque(items, value.maxlen) if kind is deque else kind(items)
    if kind in NAMESPACES:
        return namespace(kind, {name: item(name, old) for name, old in vars(value).items()})
    if kind in (set, frozenset):
        mapped = kind(map(key, value))
    elif isinstance(value, dict):
        mapped = kind()
        if kind is not dict:
            vars(mapped).update(vars(value))  # A state_dict's _metadata.
        for old_key, old in value.items():
            new_key = key(old_key)
            mapped[new_key] = item(new_key, old)
    else:
        return value
    if len(mapped) < len(value):
        raise UnsupportedError("some keys differ only in their classes, so loading them needs like=")
    return mapped
