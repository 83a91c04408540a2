"""Nested state as JSON nodes plus named tensors, and back. docs/python.md lists the kinds of node."""

import math
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np

from tsrdb import _core, _metadata, _tensors
from tsrdb._dtypes import FROM_NUMPY, TO_NUMPY
from tsrdb._errors import FormatError, UnsupportedError
from tsrdb._frameworks import is_torch
from tsrdb._numpy import AttributedArray

Node = Any
Path = tuple[str | int, ...]
Revive = Callable[[dict[str, Any], str | None], Any]  # Takes the record of an imported object, and its form.

_MAX_DEPTH = 100
_TENSOR_CLASSES = ("torch.Tensor", "torch.nn.parameter.Parameter")


@dataclass
class Encoded:
    """Wraps a part of a state that has been encoded already, so that the Encoder passes it through."""

    node: Node


def describe(path: Path) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path) + (f" ({name_of(path)})" if len(path) > 1 else "")


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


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


class Encoder:
    """Turns state into nodes, and gathers its tensors by name."""

    def __init__(self) -> None:
        self.tensors: dict[str, Any] = {}
        self.has_torch = False
        self._paths: dict[str, Path] = {}
        self._array_nodes: list[dict[str, str]] = []
        self._in_attribute = False

    def encode(self, value: Any, path: Path = ()) -> Node:
        kind = type(value)
        if kind in _PLAIN:
            return _PLAIN[kind](value)
        if _tensors.is_tensor(value):
            return self._tensor(value, path)
        if len(path) >= _MAX_DEPTH:
            raise ValueError(f"cannot save {describe(path[:4])}: it contains itself, or nests over {_MAX_DEPTH} deep")
        if kind is list or kind is tuple:
            return {kind.__name__: [self.encode(item, (*path, index)) for index, item in enumerate(value)]}
        if isinstance(value, Mapping):
            return self._mapping(value, path)
        if isinstance(value, np.generic) and FROM_NUMPY[value.dtype]:
            return {"scalar": [FROM_NUMPY[value.dtype], _base64(np.asarray(value).tobytes())]}
        torch = sys.modules.get("torch")
        if torch and kind is torch.Size:
            return {"size": list(value)}
        if torch and kind is torch.dtype:
            return {"torch_dtype": str(value).removeprefix("torch.")}
        if torch and kind is torch.device:
            return {"device": str(value)}
        hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
        raise TypeError(f"cannot save {describe(path)}: {kind.__name__} is not a tensor or a plain value{hint}")

    def keep_arrays(self) -> None:
        """Marks the NumPy arrays seen so far to come back as NumPy arrays, whatever the framework."""
        for node in self._array_nodes:
            node["ndarray"] = node.pop("tensor")
        self._array_nodes.clear()

    def _tensor(self, tensor: Any, path: Path) -> Node:
        reason = _tensors.why_unsupported(tensor)
        if reason:
            raise TypeError(f"cannot save {describe(path)}: {reason}")
        name = name_of(path)
        if name in self._paths:
            raise ValueError(f"{describe(self._paths[name])} and {describe(path)} would both be named {name!r}")
        self._paths[name] = path
        self.tensors[name] = tensor
        node = {"tensor": name}
        if isinstance(tensor, np.ndarray):
            self._array_nodes.append(node)
        elif not self.has_torch:
            self.has_torch = is_torch(tensor)
        attributes = getattr(tensor, "__dict__", None)
        if attributes and not self._in_attribute and (is_torch(tensor) or isinstance(tensor, AttributedArray)):
            return self._with_attributes(node, attributes, path)
        return node

    def _with_attributes(self, node: Node, attributes: dict[str, Any], path: Path) -> Node:
        """Libraries hang flags and functions on parameters, so attributes are saved only if they hold tensors."""
        kept, has_tensors = {}, False
        for key, value in attributes.items():
            trial = Encoder()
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
        return {"object": {"class": _TENSOR_CLASSES[0], "form": "tensor", "args": [node], "state": state}}

    def _mapping(self, mapping: Mapping[Any, Any], path: Path) -> Node:
        pairs = []
        for key, item in mapping.items():
            if type(key) is not str and type(key) is not int:
                raise TypeError(f"cannot save {describe((*path, key))}: a key must be a str or an int")
            pairs.append([_PLAIN[type(key)](key), self.encode(item, (*path, key))])
        if not isinstance(mapping, OrderedDict):
            return {"counter" if isinstance(mapping, Counter) else "dict": pairs}
        versions = getattr(mapping, "_metadata", None)  # Torch's modules need it to read their own state.
        if versions is None:
            return {"ordered_dict": pairs}
        return {"state_dict": {"items": pairs, "metadata": self.encode(versions, (*path, "_metadata"))}}


_GONE = object()  # A tensor that the structure names but the collection no longer holds.


class Decoder:
    """Turns nodes back into state. Nothing that they name is imported or called."""

    def __init__(
        self,
        headers: Mapping[str, _core.View],
        tensor: Callable[[_core.View], Any],
        array: Callable[[_core.View], Any],
        shards: Callable[[list[_core.View]], Any],
        use_torch: bool,
        revive: Revive | None = None,
    ) -> None:
        self._headers = headers
        self._tensor, self._array, self._shards = tensor, array, shards
        self._torch: Any = sys.modules["torch"] if use_torch else None
        self._revive: Revive = revive or (lambda record, form: record)
        self._used: set[str] = set()
        self._aliases: dict[tuple[int, str], Any] = {}

    def state(self, root: Node) -> Any:
        """The collection may have been edited since: absent tensors are left out, and new ones find a place."""
        try:
            state = self._decode(root)
        except (AttributeError, LookupError, TypeError, RecursionError) as error:
            raise FormatError(f"the collection's tsrdb.structure is malformed ({error!r}); use tsrdb.open()") from error
        state = {} if state is _GONE else state
        if len(self._used) < len(self._headers):
            for name in self._headers:
                if name not in self._used:
                    _insert(state, name, self._decode_tensor(name))
        return state

    def _decode(self, node: Node) -> Any:
        if type(node) is not dict:
            return node
        ((kind, content),) = node.items()
        decode = getattr(self, f"_decode_{kind}", None)
        if decode is None:
            raise UnsupportedError(f"the state holds a {kind!r}, which this release cannot load; use tsrdb.open()")
        return decode(content)

    def _take(self, name: str, make: Callable[[_core.View], Any]) -> Any:
        header = self._headers.get(name)
        if header is None:
            return _GONE
        self._used.add(name)
        return make(header)

    def _pairs(self, pairs: Iterable[list[Node]]) -> Iterable[tuple[Any, Any]]:
        for key, node in pairs:
            value = self._decode(node)
            if value is not _GONE:
                yield (key if type(key) is str else self._hashable(key)), value

    def _hashable(self, node: Node) -> Any:
        value = self._decode(node)
        try:
            hash(value)
        except TypeError:  # The key was an object in an imported file, and has been decoded as a dict.
            return repr(value)
        return value

    def _decode_tensor(self, name: str) -> Any:
        tensor = self._take(name, self._tensor)
        for entry in () if tensor is _GONE else self._headers[name].metadata():
            if entry[0] == _metadata.ATTRIBUTES:
                node = _metadata.decode(entry)
                dressed = self._with_attributes(tensor, name, node, self._decode(node))
                return tensor if dressed is None else dressed
        return tensor

    def _decode_ndarray(self, name: str) -> Any:
        return self._take(name, self._array)

    def _decode_shards(self, names: list[str]) -> Any:
        headers = [self._headers[name] for name in names if name in self._headers]
        if len(headers) < len(names) or not all(header.shard for header in headers):
            return _GONE  # Those that remain come back under their own names.
        self._used.update(names)
        return self._shards(headers)

    def _decode_dict(self, pairs: list[list[Node]]) -> Any:
        return dict(self._pairs(pairs))

    def _decode_ordered_dict(self, pairs: list[list[Node]]) -> Any:
        return OrderedDict(self._pairs(pairs))

    def _decode_counter(self, pairs: list[list[Node]]) -> Any:
        return Counter(dict(self._pairs(pairs)))

    def _decode_state_dict(self, content: dict[str, Node]) -> Any:
        state = self._decode_ordered_dict(content["items"])
        state._metadata = self._decode(content["metadata"])
        return state

    def _decode_list(self, nodes: list[Node]) -> list[Any]:
        return [None if item is _GONE else item for item in map(self._decode, nodes)]

    def _decode_tuple(self, nodes: list[Node]) -> Any:
        return tuple(self._decode_list(nodes))

    def _decode_set(self, nodes: list[Node]) -> Any:
        return set(map(self._hashable, nodes)) - {_GONE}

    def _decode_frozenset(self, nodes: list[Node]) -> Any:
        return frozenset(self._decode_set(nodes))

    def _decode_bytes(self, text: str) -> bytes:
        return b64decode(text)

    def _decode_bytearray(self, text: str) -> bytearray:
        return bytearray(b64decode(text))

    def _decode_str(self, text: str) -> str:
        return b64decode(text).decode(errors="surrogatepass")

    def _decode_int(self, text: str) -> int:
        return int(text)

    def _decode_float(self, text: str) -> float:
        return float(text)

    def _decode_complex(self, parts: list[Node]) -> complex:
        return complex(*map(self._decode, parts))

    def _decode_scalar(self, content: list[str]) -> Any:
        dtype = TO_NUMPY[content[0]]
        if dtype is None:
            raise UnsupportedError(f"NumPy has no {content[0]} scalars")
        return np.frombuffer(b64decode(content[1]), dtype)[0]

    def _decode_size(self, sizes: list[int]) -> Any:
        return self._torch.Size(sizes) if self._torch else tuple(sizes)

    def _decode_torch_dtype(self, name: str) -> Any:
        dtype = vars(self._torch).get(name) if self._torch else None
        return dtype if dtype is not None and isinstance(dtype, self._torch.dtype) else name

    def _decode_device(self, name: str) -> Any:
        return self._torch.device(name) if self._torch else name

    def _decode_object(self, content: dict[str, Node]) -> Any:
        name, form, nodes = content["class"], content.get("form"), content.get("args", [])
        # Release 0.1 wrote no forms.
        is_tensor = (form == "tensor" or name in _TENSOR_CLASSES) and len(nodes) == 1
        args = [self._decode(nodes[0])] if is_tensor else self._decode_list(nodes)
        if is_tensor and args[0] is _GONE:
            return _GONE  # Any tensors among its attributes come back under their own names.
        (state,) = self._decode_list([content.get("state")])
        record = {"class": name, "args": args, "state": state}
        tensor = None
        if is_tensor and _tensors.is_tensor(args[0]):
            tensor = self._with_attributes(args[0], nodes[0].get("tensor"), content.get("state"), state)
        if tensor is None:
            return self._revive(record, form)
        if name not in _TENSOR_CLASSES:
            self._revive(record, form)  # To hear that the class is lost.
        return tensor

    def _with_attributes(self, tensor: Any, name: str, node: Node, state: Any) -> Any:
        """None unless `state`, which was decoded from `node`, is a dict of attributes."""
        parts = state if type(state) is tuple else (state,)  # A class with slots has a second dict for them.
        if not all(type(part) in (dict, NoneType) for part in parts):
            return None
        header = self._headers.get(name)
        if header is not None and header.tie_group:
            # Tied names share their memory, but are one object only if their attributes are the same too.
            alias = tensor.detach() if is_torch(tensor) else tensor.view(AttributedArray)
            tensor = self._aliases.setdefault((header.tie_group, repr(node)), alias)
        elif not is_torch(tensor):
            tensor = tensor.view(AttributedArray)
        for part in parts:
            vars(tensor).update(part or {})
        return tensor

    def _decode_sparse(self, content: dict[str, Any]) -> Any:
        layout, shape = content["layout"], tuple(content["shape"])
        parts = dict(self._pairs([part, {"tensor": name}] for part, name in content["parts"].items()))
        if not self._torch or len(parts) < len(content["parts"]) or any(part.is_meta for part in parts.values()):
            return {"layout": layout, "shape": shape, **parts}
        if layout == "coo":
            return self._torch.sparse_coo_tensor(parts["indices"], parts["values"], shape, check_invariants=True)
        return self._torch.sparse_compressed_tensor(
            *(parts[part] for part in ("compressed_indices", "plain_indices", "values")),
            shape,
            layout=getattr(self._torch, f"sparse_{layout}"),
            check_invariants=True,
        )


def _child(container: Any, text: str) -> Any:
    """The item that one part of a dotted name leads to, or None."""
    number = int(text) if text.isascii() and text.removeprefix("-").isdigit() and str(int(text)) == text else None
    if isinstance(container, dict):
        return container.get(text, container.get(number) if number is not None else None)
    if isinstance(container, list | tuple) and number is not None and 0 <= number < len(container):
        return container[number]
    return None


def _insert(state: Any, name: str, tensor: Any) -> None:
    """Adds a tensor that the structure does not mention to the deepest dict that its name leads to."""
    parts = name.split(".")
    home, key = state, name
    container, start = state, 0
    for end in range(1, len(parts)):
        child = _child(container, ".".join(parts[start:end]))
        if isinstance(child, dict | list | tuple):
            container, start = child, end
            if isinstance(child, dict):
                home, key = child, ".".join(parts[end:])
    if not isinstance(home, dict) or key in home:
        raise UnsupportedError(f"tensor {name!r} was added later and has no place in the saved state; use tsrdb.open()")
    home[key] = tensor
