"""The bytes of a safetensors file, in memory: what the library's save() gives and its load() takes."""

import json
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from tsrdb import _core, _safetensors, _tensors
from tsrdb._dtypes import FROM_NUMPY
from tsrdb._errors import Error
from tsrdb._files import open_source
from tsrdb._frameworks import Framework

_METADATA = "__metadata__"
# In the order in which the library lays tensors out. The widest come first, so that all are aligned without padding.
_DTYPES = (
    *("u64", "i64", "f64", "c64", "f32", "u32", "i32", "bf16", "f16", "u16", "i16"),
    *("f8_e5m2fnuz", "f8_e4m3fnuz", "f8_e8m0", "f8_e4m3fn", "f8_e5m2", "i8", "u8", "f4_e2m1", "bool"),
)


def _stored_form(name: str, tensor: Any) -> tuple[str, tuple[int, ...], Any]:
    """The dtype, the shape, and an array of the values."""
    stored = _tensors.on_host(name, tensor)
    dtype = stored.dtype if isinstance(stored, _core.View) else FROM_NUMPY[stored.dtype]
    if name == _METADATA:
        raise ValueError(f"the name {name!r} is reserved in safetensors")
    if dtype not in _DTYPES or (isinstance(stored, _core.View) and stored.quantized):
        raise TypeError(f"safetensors cannot hold {name!r}, of dtype {dtype}; save_file() can")
    return dtype, stored.shape, stored.array() if isinstance(stored, _core.View) else stored


def save(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None) -> bytes:
    _safetensors.check_tensors(tensors)
    header: dict[str, Any] = {} if metadata is None else {_METADATA: dict(metadata)}
    for key, value in (metadata or {}).items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"safetensors' metadata maps str to str, found {key!r}: {value!r}")
    forms = {name: _stored_form(name, tensor) for name, tensor in tensors.items()}
    payloads, end = [], 0
    for name in sorted(forms, key=lambda name: (_DTYPES.index(forms[name][0]), name)):
        dtype, shape, values = forms[name]
        payloads.append(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        start, end = end, end + values.nbytes
        header[name] = {"dtype": _safetensors.dtype_name(dtype), "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(payload.data for payload in payloads)])


def load(data: bytes, framework: str) -> dict[str, Any]:
    """The bytes go to the importer as a temporary file, so that one parser checks all that is not trusted."""
    borrower = Framework(framework, writable=True)
    with tempfile.NamedTemporaryFile(prefix="tsrdb-") as file:
        file.write(data)
        file.flush()
        try:
            source = open_source(file.name, "safetensors")
        except Error as error:
            raise type(error)(str(error).replace(file.name, "the data")) from None
        return {name: borrower.adopt(source.find(name).copy(())) for name in source.names()}
