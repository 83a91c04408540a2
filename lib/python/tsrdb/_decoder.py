"""JSON nodes and named tensors as nested state."""

import argparse
import sys
import types
from base64 import b64decode
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tsrdb import _core, _metadata, _tensors
from tsrdb._classes import NAMESPACES, namespace
from tsrdb._dtypes import TO_NUMPY
from tsrdb._errors import FormatError, UnsupportedError
from tsrdb._frameworks import is_torch
from tsrdb._numpy import AttributedArray
from tsrdb._standard_types import STANDARD
from tsrdb._structure import TENSOR_CLASSES, HostArray, Instance, Node
from tsrdb._templates import Finisher

Revive = Callable[[dict[str, Any], str | None], Any]  # Takes the record of an imported object, and its form.

_GONE = object()  # A tensor that the structure names but the collection no longer holds.


def _unknown(kind: str) -> UnsupportedError:
    return UnsupportedError(f"the state holds a {kind!r}, which this release cannot load; use tsrdb.open()")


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
        finisher: Finisher | None = None,
    ) -> None:
        self._headers = headers
        self._tensor, self._array, self._shards = tensor, array, shards
        self._torch: Any = sys.modules["torch"] if use_torch else None
        self._revive: Revive = revive or (lambda record, form: record)
        self._finisher = finisher or Finisher()
        self._unfinished = finisher is not None  # Whether the state may hold an Instance or a HostArray.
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
        return self._finisher.finish(state) if self._unfinished else state

    def _decode(self, node: Node) -> Any:
        if type(node) is not dict:
            return node
        ((kind, content),) = node.items()
        decode = getattr(self, f"_decode_{kind}", None)
        if decode is None:
            raise _unknown(kind)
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

    def _decode_deque(self, content: dict[str, Node]) -> Any:
        return deque(self._decode_list(content["items"]), content["maxlen"])

    def _decode_namespace(self, pairs: list[list[Node]]) -> Any:
        return namespace(argparse.Namespace, self._decode_dict(pairs))

    def _decode_simple_namespace(self, pairs: list[list[Node]]) -> Any:
        return namespace(types.SimpleNamespace, self._decode_dict(pairs))

    def _decode_standard(self, content: list[Node]) -> Any:
        name, *arguments = content
        if name not in STANDARD:
            raise _unknown(name)
        return STANDARD[name].make(self._finisher.plain(self._decode_list(arguments)))

    def _decode_instance(self, content: dict[str, Node]) -> Any:
        self._unfinished = True
        self._revive({"class": content["class"], "args": [], "state": None}, "instance")  # To hear that it is lost.
        (value,) = self._decode_list([content["value"]])
        attributes = self._decode_dict(content.get("attributes", []))
        return Instance(content["class"], value, content.get("fields"), content.get("member"), attributes)

    def _decode_weak(self, node: Node) -> Any:
        return self._with_traits(self._decode(node), weak=True)

    def _decode_prng_key(self, content: dict[str, Node]) -> Any:
        return self._with_traits(self._decode(content["data"]), key_impl=content["impl"])

    def _with_traits(self, array: Any, **traits: Any) -> Any:
        """Only JAX has them, but under NumPy a template may still ask for a JAX array."""
        if isinstance(array, np.ndarray):
            self._unfinished = True
            array = HostArray(array, wanted=False)
        return replace(array, **traits) if isinstance(array, HostArray) else array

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
        return np.frombuffer(b64decode(content[1]), self._decode_numpy_dtype(content[0]))[0]

    def _decode_numpy_dtype(self, name: str) -> np.dtype[Any]:
        dtype = TO_NUMPY[name]
        if dtype is None:
            raise UnsupportedError(f"NumPy has no {name} scalars")
        return dtype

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
        is_tensor = (form == "tensor" or name in TENSOR_CLASSES) and len(nodes) == 1
        args = [self._decode(nodes[0])] if is_tensor else self._decode_list(nodes)
        if is_tensor and args[0] is _GONE:
            return _GONE  # Any tensors among its attributes come back under their own names.
        (state,) = self._decode_list([content.get("state")])
        record = {"class": name, "args": args, "state": state}
        tensor = None
        if is_tensor and (_tensors.is_tensor(args[0]) or isinstance(args[0], HostArray)):
            tensor = self._with_attributes(args[0], nodes[0].get("tensor"), content.get("state"), state)
        if tensor is None:
            return self._revive(record, form)
        if name not in TENSOR_CLASSES:
            self._revive(record, form)  # To hear that the class is lost.
        return tensor

    def _with_attributes(self, tensor: Any, name: str, node: Node, state: Any) -> Any:
        """None unless `state`, which was decoded from `node`, is a dict of attributes."""
        parts = state if type(state) is tuple else (state,)  # A class with slots has a second dict for them.
        if not all(type(part) in (dict, types.NoneType) for part in parts):
            return None
        tensor = tensor.array if isinstance(tensor, HostArray) else tensor  # A JAX array has no room for them.
        header = self._headers.get(name)
        if header is not None and header.tie_group:
            # Tied names share their memory, but are one object only if their attributes are the same too.
            alias = tensor.detach() if is_torch(tensor) else tensor.view(AttributedArray)
            tensor = self._aliases.setdefault((header.tie_group, repr(node)), alias)
        elif not is_torch(tensor):
            tensor = tensor.view(AttributedArray)
        for part in parts:
            vars(tensor).update(self._finisher.plain(part or {}))
        return tensor

    def _decode_sparse(self, content: dict[str, Any]) -> Any:
        layout, shape = content["layout"], tuple(content["shape"])
        parts = dict(self._pairs([part, {"tensor": name}] for part, name in content["parts"].items()))
        if not self._torch or len(parts) < len(content["parts"]) or any(part.is_meta for part in parts.values()):
            return {"layout": layout, "shape": shape, **parts}
        if layout == "coo":
            return self._torch.sparse_coo_tensor(
                parts["indices"], parts["values"], shape, check_invariants=True, is_coalesced=content.get("coalesced")
            )
        return self._torch.sparse_compressed_tensor(
            *(parts[part] for part in ("compressed_indices", "plain_indices", "values")),
            shape,
            layout=getattr(self._torch, f"sparse_{layout}"),
            check_invariants=True,
        )


def _child(container: Any, text: str) -> Any:
    """The item that one part of a dotted name leads to, or None."""
    if isinstance(container, Instance):
        container = dict(zip(container.fields or (), container.value, strict=False))
    number = int(text) if text.isascii() and text.removeprefix("-").isdigit() and str(int(text)) == text else None
    if isinstance(container, dict):
        return container.get(text, container.get(number) if number is not None else None)
    if isinstance(container, list | tuple) and number is not None and 0 <= number < len(container):
        return container[number]
    return None


def _opened(value: Any) -> Any:
    """Where an object keeps its items. A named tuple stays as it is, since they go by its fields."""
    if isinstance(value, Instance) and value.fields is None:
        value = value.value
    return vars(value) if isinstance(value, NAMESPACES) else value


def _insert(state: Any, name: str, tensor: Any) -> None:
    """Adds a tensor that the structure does not mention to the deepest dict that its name leads to."""
    parts = name.split(".")
    home, key = _opened(state), name
    container, start = home, 0
    for end in range(1, len(parts)):
        child = _opened(_child(container, ".".join(parts[start:end])))
        if isinstance(child, dict | list | tuple | Instance):
            container, start = child, end
            if isinstance(child, dict):
                home, key = child, ".".join(parts[end:])
    if not isinstance(home, dict) or key in home:
        raise UnsupportedError(f"tensor {name!r} was added later and has no place in the saved state; use tsrdb.open()")
    home[key] = tensor
