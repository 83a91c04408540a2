"""Nested state as JSON nodes plus named tensors."""

import argparse
import dataclasses
import enum
import hashlib
import math
import sys
from base64 import b64encode
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tsrdb import _classes, _standard_types, _tensors
from tsrdb._dtypes import FROM_NUMPY
from tsrdb._frameworks import is_jax, is_torch
from tsrdb._numpy import AttributedArray
from tsrdb._structure import TENSOR_CLASSES, Node, Path, describe, name_of

_MAX_NAME = 510  # TSR_MAX_NAME
_MAX_DEPTH = 128  # As for an import.


@dataclasses.dataclass
class Encoded:
    """Wraps a part of a state that has been encoded already, so that the Encoder passes it through."""

    node: Node


def _base64(data: bytes | bytearray) -> str:
    return b64encode(data).decode()


def _encode_str(text: str) -> Node:
    if text.isascii():
        return text
    try:
        text.encode()
    except UnicodeEncodeError:
        return {"str": _base64(text.encode(errors="surrogatepass"))}
    return text


def _encode_float(number: float) -> Node:
    return number if math.isfinite(number) else {"float": repr(number)}


# By exact type: a subclass, such as an enum, would not come back as itself.
_PLAIN: dict[type, Callable[[Any], Node]] = {
    type(None): lambda value: value,
    bool: lambda value: value,
    int: lambda value: value if -(2**63) <= value < 2**63 else {"int": str(value)},
    float: _encode_float,
    complex: lambda value: {"complex": [_encode_float(value.real), _encode_float(value.imag)]},
    str: _encode_str,
    bytes: lambda value: {"bytes": _base64(value)},
    bytearray: lambda value: {"bytearray": _base64(value)},
    Encoded: lambda value: value.node,
}


def _spelling(key: Any, position: int) -> str | int:
    """A key's part in the names of tensors, as an import gives it."""
    key = key.value if isinstance(key, enum.Enum) else key
    if key is None or isinstance(key, bool):
        return str(key)
    if isinstance(key, str):
        return str.__str__(key)
    return int(key) if isinstance(key, int | np.integer) else f"#{position}"


def _tensor_name(path: Path) -> str:
    """Nested keys, such as the paths of files, can add up to more than a name holds. A hash then stands for the end."""
    name = name_of(path)
    data = name.encode(errors="surrogatepass")
    if len(data) <= _MAX_NAME or len(path) == 1:
        return name
    digest = hashlib.sha256(data).hexdigest()[:16]
    return f"{data[: _MAX_NAME - len(digest) - 1].decode(errors='ignore')}#{digest}"


def _library_value(value: Any) -> Node | None:
    """The node of one of NumPy's or torch's own small values."""
    if isinstance(value, np.generic) and FROM_NUMPY[value.dtype]:
        return {"scalar": [FROM_NUMPY[value.dtype], _base64(np.asarray(value).tobytes())]}
    if isinstance(value, np.dtype) and FROM_NUMPY[value]:
        return {"numpy_dtype": FROM_NUMPY[value]}
    torch, kind = sys.modules.get("torch"), type(value)
    if torch and kind is torch.Size:
        return {"size": list(value)}
    if torch and kind is torch.dtype:
        return {"torch_dtype": str(value).removeprefix("torch.")}
    if torch and kind is torch.device:
        return {"device": str(value)}
    return None


def _refusal(path: Path, reason: object) -> TypeError:
    return TypeError(f"cannot save {describe(path)}: {reason}")


class Encoder:
    """Turns state into nodes, and gathers its tensors by name.

    With `only_standard`, it refuses sparse tensors, and the objects that come back only through a template.
    """

    def __init__(self, *, only_standard: bool = False) -> None:
        self.tensors: dict[str, Any] = {}
        self.has_framework = False
        """Whether any tensor is torch's or JAX's."""
        self._only_standard = only_standard
        self._paths: dict[str, Path] = {}
        self._array_nodes: list[dict[str, str]] = []
        self._ancestors: set[int] = set()
        self._objects_entered = 0  # Each counts as a further level, since it takes twice the stack to load.
        self._in_attribute = False

    def encode(self, value: Any, path: Path = ()) -> Node:
        kind = type(value)
        if kind in _PLAIN:
            return _PLAIN[kind](value)
        if _tensors.is_tensor(value):
            return self._any_tensor(value, path)
        if id(value) in self._ancestors or len(path) + self._objects_entered >= _MAX_DEPTH:
            raise ValueError(f"cannot save {describe(path[:4])}: it contains itself, or nests over {_MAX_DEPTH} deep")
        self._ancestors.add(id(value))
        try:
            return self._standard(value, path) or _library_value(value) or self._own(value, path)
        finally:
            self._ancestors.remove(id(value))

    def _trial(self) -> "Encoder":
        """One for finding out whether a value can be saved."""
        trial = Encoder(only_standard=self._only_standard)
        trial._ancestors = self._ancestors
        return trial

    def keep_arrays(self) -> None:
        """Marks the NumPy arrays seen so far to come back as NumPy arrays, whatever the framework."""
        for node in self._array_nodes:
            node["ndarray"] = node.pop("tensor")
        self._array_nodes.clear()

    # ---- Tensors ----

    def _any_tensor(self, tensor: Any, path: Path) -> Node:
        if isinstance(tensor, np.ndarray):
            return self._tensor(tensor, path)
        if is_jax(tensor):
            return self._jax_array(tensor, path)
        layout = str(tensor.layout) if is_torch(tensor) else ""
        if layout.startswith("torch.sparse_") and not self._only_standard:
            return self._sparse(tensor.detach(), layout.removeprefix("torch.sparse_"), path)
        return self._tensor(tensor, path)

    def _jax_array(self, array: Any, path: Path) -> Node:
        from tsrdb import _jax

        if reason := _jax.why_unreadable(array):
            raise _refusal(path, reason)
        if _jax.is_key(array):
            return {"prng_key": {"impl": _jax.key_impl(array), "data": self._tensor(_jax.key_data(array), path)}}
        node = self._tensor(array, path)
        return {"weak": node} if array.weak_type else node

    def _sparse(self, tensor: Any, layout: str, path: Path) -> Node:
        if layout == "coo":
            parts = {"indices": tensor._indices(), "values": tensor._values()}  # The public ones need it coalesced.
        elif layout in ("csr", "bsr"):
            parts = {"compressed_indices": tensor.crow_indices(), "plain_indices": tensor.col_indices()}
        else:
            parts = {"compressed_indices": tensor.ccol_indices(), "plain_indices": tensor.row_indices()}
        if layout != "coo":
            parts["values"] = tensor.values()
        names = {part: self._tensor(values, (*path, part))["tensor"] for part, values in parts.items()}
        content = {"layout": layout, "shape": list(tensor.shape), "parts": names}
        return {"sparse": content | {"coalesced": True} if layout == "coo" and tensor.is_coalesced() else content}

    def _tensor(self, tensor: Any, path: Path) -> Node:
        if reason := _tensors.why_unsupported(tensor):
            raise _refusal(path, reason)
        name = _tensor_name(path)
        if name in self._paths:
            raise ValueError(f"{describe(self._paths[name])} and {describe(path)} would both be named {name!r}")
        self._paths[name] = path
        self.tensors[name] = tensor
        node = {"tensor": name}
        if isinstance(tensor, np.ndarray):
            self._array_nodes.append(node)
        elif not self.has_framework:
            self.has_framework = is_torch(tensor) or is_jax(tensor)
        attributes = getattr(tensor, "__dict__", None)
        if attributes and not self._in_attribute and (is_torch(tensor) or isinstance(tensor, AttributedArray)):
            return self._with_attributes(node, attributes, path)
        return node

    def _with_attributes(self, node: Node, attributes: dict[str, Any], path: Path) -> Node:
        """Libraries hang flags and functions on parameters, so attributes are saved only if they hold tensors."""
        kept, has_tensors = {}, False
        for key, value in attributes.items():
            trial = self._trial()
            trial._in_attribute = True
            with suppress(TypeError, ValueError):
                trial.encode(value, (*path, key))
                kept[key] = value
                has_tensors |= bool(trial.tensors)
        if not has_tensors:
            return node
        self._in_attribute = True
        state = self._mapping(kept, path)
        self._in_attribute = False
        return {"object": {"class": TENSOR_CLASSES[0], "form": "tensor", "args": [node], "state": state}}

    # ---- Standard types ----

    def _standard(self, value: Any, path: Path) -> Node | None:
        kind = type(value)
        if kind is list or kind is tuple:
            return {kind.__name__: self._items(value, path)}
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        if kind is set or kind is frozenset:  # In an order that does not depend on the process.
            return {kind.__name__: sorted(self._items(value, path), key=repr)}
        if kind is deque:
            return {"deque": {"items": self._items(value, path), "maxlen": value.maxlen}}
        if kind in _classes.NAMESPACES:
            return {"namespace" if kind is argparse.Namespace else "simple_namespace": self._pairs(vars(value), path)}
        if name := _standard_types.NAMES.get(kind):
            return {"standard": [name, *self._items(_standard_types.STANDARD[name].arguments(value), path)]}
        return None

    def _items(self, items: Any, path: Path) -> list[Node]:
        return [self.encode(item, (*path, index)) for index, item in enumerate(items)]

    def _pairs(self, mapping: Mapping[Any, Any], path: Path) -> list[list[Node]]:
        pairs = []
        for position, (key, item) in enumerate(mapping.items()):
            if type(key) is str or type(key) is int:
                pairs.append([_PLAIN[type(key)](key), self.encode(item, (*path, key))])
            else:
                key_node = self.encode(key, (*path, f"#{position}.key"))
                pairs.append([key_node, self.encode(item, (*path, _spelling(key, position)))])
        return pairs

    def _mapping(self, mapping: Mapping[Any, Any], path: Path) -> Node:
        pairs = self._pairs(mapping, path)
        if not isinstance(mapping, OrderedDict):
            return {"counter" if isinstance(mapping, Counter) else "dict": pairs}
        versions = getattr(mapping, "_metadata", None)  # Torch's modules need it to read their own state.
        if versions is None:
            return {"ordered_dict": pairs}
        return {"state_dict": {"items": pairs, "metadata": self.encode(versions, (*path, "_metadata"))}}

    # ---- A program's own classes ----

    def _own(self, value: Any, path: Path) -> Node:
        kind = type(value)
        if isinstance(value, str) and not isinstance(value, enum.Enum) and not _classes.attributes_of(value):
            return _encode_str(_classes.as_base(value, str))
        self._objects_entered += 1
        content = None if self._only_standard else self._stand_in(value, path)
        self._objects_entered -= 1
        if content is None:
            hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
            raise _refusal(path, f"{kind.__name__} is not a tensor or a plain value{hint}")
        return {"instance": {"class": _classes.name_of(kind), **content}}

    def _stand_in(self, value: Any, path: Path) -> dict[str, Node] | None:
        kind = type(value)
        if isinstance(value, enum.Enum):  # Its name is enough to find a member whose value cannot be saved.
            known = value.value if self._can_save(value.value, path) else value.name
            return {"value": self.encode(known, path), "member": value.name}
        children = _classes.pytree_children(value)
        if _classes.is_named_tuple(kind):
            items = [self.encode(item, (*path, name)) for name, item in zip(value._fields, value, strict=True)]
            content = {"value": {"tuple": items}, "fields": list(value._fields)}
        elif _classes.goes_by_fields(value, children):
            fields = _classes.fields_of(value)
            static = fields.keys() - children.keys() if children is not None else ()
            kept = {name: item for name, item in fields.items() if name not in static or self._can_save(item, path)}
            content = {"value": self._mapping(kept, path)}
        elif children is not None:
            return {"value": self._mapping(children, path)}
        elif base := _classes.base_of(kind):
            content = {"value": self.encode(_classes.as_base(value, base), path)}
        else:
            return None
        attributes = _classes.attributes_of(value) if children is None else None
        return content | {"attributes": self._pairs(attributes, path)} if attributes else content

    def _can_save(self, value: Any, path: Path) -> bool:
        with suppress(TypeError, ValueError):
            self._trial().encode(value, path)
            return True
        return False
