"""Metadata values, between Python and the store's types."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tsrdb import _core, _seen_types
from tsrdb._errors import CorruptionError, FormatError

RESERVED = "tsrdb."
STRUCTURE = "tsrdb.structure"
LOST = "tsrdb.lost"
PINNED = "tsrdb.pinned"
GGUF_ARRAY = "tsrdb.gguf_array."  # Before the key of an array of arrays, which is the user's to read and save.
ATTRIBUTES = "tsrdb.attributes"  # Of a tensor: the node of its attributes, if all are plain.
UNKEPT_CLASS = "tsrdb.unkept_class."  # Before the name of a class that an import made a plain dict or tensor.

# The numbers are those of tsr_value_type.
_NUMBERS = dict(enumerate(map(np.dtype, ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]), start=1))
_NUMBER_TYPES = {dtype: number for number, dtype in _NUMBERS.items()}
# The types that the items may have, for each kind of dtype. An int may join floats, but ints alone stay ints.
_PYTHON_TYPES: dict[str, list[set[type]]] = {"b": [{bool}], "i": [{int}], "u": [{int}], "f": [{float}, {float, int}]}
_STRING, _BYTES, _JSON = 12, 13, 14

Entry = tuple[str, int, bool, int, bytes]


class Value(NamedTuple):
    type: int
    is_array: bool
    items: int
    data: bytes


def json_value(value: object) -> Value:
    return Value(_JSON, False, 0, json.dumps(value, separators=(",", ":"), allow_nan=False).encode())


def _encode_as(kind: int, value: object) -> Value | None:
    """A list or a number in the given type, or None unless it would come back as it is."""
    items: list[Any] = value if isinstance(value, list) else [value]
    types = set(map(type, items))
    if kind == _STRING and types <= {str}:
        with suppress(UnicodeEncodeError):
            texts = [item.encode(errors="surrogateescape") for item in items]
            ends = np.cumsum([len(text) for text in texts], dtype=np.uint64)
            if [text.decode(errors="surrogateescape") for text in texts] == items:
                return Value(kind, True, len(texts), ends.tobytes() + b"".join(texts))
    if kind in _NUMBERS and (not types or types in _PYTHON_TYPES[_NUMBERS[kind].kind]):
        with suppress(OverflowError), np.errstate(over="ignore"):
            numbers = np.array(items, _NUMBERS[kind])
            if all(new == old or old != old for new, old in zip(numbers.tolist(), items, strict=True)):
                return Value(kind, isinstance(value, list), len(items), numbers.tobytes())
    return None


def encode(key: str, value: object) -> Value:
    kind = _seen_types.recall(key, value)
    if kind and (as_read := _encode_as(kind, value)):
        return as_read
    if isinstance(value, str):
        return Value(_STRING, False, 0, value.encode(errors="surrogateescape"))
    if isinstance(value, bytes):
        return Value(_BYTES, False, 0, value)
    if isinstance(value, bool | int | float | np.generic | np.ndarray):
        numbers = np.asarray(value)
        dtype = numbers.dtype if numbers.dtype.isnative else numbers.dtype.newbyteorder("=")
        if dtype not in _NUMBER_TYPES and np.can_cast(dtype, np.float32):  # Such as float16 and bfloat16.
            dtype = np.dtype(np.float32)
        if numbers.ndim <= 1 and dtype in _NUMBER_TYPES:
            return Value(_NUMBER_TYPES[dtype], numbers.ndim == 1, numbers.size, numbers.astype(dtype).tobytes())
    try:
        return json_value(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"cannot store metadata {key!r}: {error}") from None


def _is_reserved(key: str) -> bool:
    return key.startswith(RESERVED) and not key.startswith(GGUF_ARRAY)


def check_key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a metadata key must be a str, found {key!r}")
    if _is_reserved(key):
        raise ValueError(f"the metadata key {key!r} is reserved: it starts with {RESERVED!r}")
    return key


def encode_all(metadata: Mapping[str, object] | None) -> dict[str, Value]:
    return {check_key(key): encode(key, value) for key, value in (metadata or {}).items()}


def write(txn: _core.Txn, collection: str, tensor: str | None, values: Mapping[str, Value]) -> None:
    for key, value in values.items():
        txn.set_meta(collection, tensor, key, *value)


def decode(entry: Entry) -> Any:
    key, kind, is_array, count, data = entry
    if kind in _NUMBERS:
        numbers = np.frombuffer(data, _NUMBERS[kind]).tolist()
        return numbers if is_array else numbers[0]
    if kind == _STRING and is_array:
        ends = np.frombuffer(data, np.uint64, count).tolist()
        text = data[8 * count :]
        return [text[start:end].decode(errors="surrogateescape") for start, end in zip([0, *ends], ends, strict=False)]
    if kind == _STRING:
        return data.decode(errors="surrogateescape")
    if kind == _JSON:
        try:
            return json.loads(data)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"metadata {key!r} is not valid JSON: {error}") from None
    return data


def public(entries: Iterable[Entry]) -> dict[str, Any]:
    values = {}
    for entry in entries:
        key, kind = entry[:2]
        if not _is_reserved(key):
            values[key] = decode(entry)
            _seen_types.note(key, values[key], kind)
    return values


def reserved(snapshot: _core.Snapshot) -> dict[str, Entry]:
    return {entry[0]: entry for entry in snapshot.metadata() if entry[0].startswith(RESERVED)}


def refuse_if_incomplete(snapshot: _core.Snapshot, entries: Mapping[str, Entry]) -> None:
    if LOST in entries:
        count = decode(entries[LOST])
        what = f"{count} of its tensors" if count else "metadata"
        raise CorruptionError(
            f"collection {snapshot.info()[0]!r} lost {what} in a repair; tsrdb.load(..., partial=True) gives the rest"
        )
