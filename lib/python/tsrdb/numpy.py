"""In place of safetensors.numpy."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from tsrdb import _safetensors, _safetensors_bytes
from tsrdb._safetensors import safe_open
from tsrdb._snapshot import StrPath
from tsrdb._verification import Verify

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def load_file(filename: StrPath, *, backend: str = "mmap", verify: Verify = True) -> dict[str, NDArray[Any]]:
    """Every tensor, verified. Unlike those of tsrdb.load(), the arrays may be written to."""
    return safe_open(filename, "numpy", backend=backend, verify=verify).get_tensors()


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]], filename: StrPath, metadata: Mapping[str, str] | None = None
) -> None:
    """Makes the arrays the collection "main" of the store at `filename`, which is a directory."""
    _safetensors.save_file(tensor_dict, filename, metadata)


def load(data: bytes) -> dict[str, NDArray[Any]]:
    """Copies of the arrays in the bytes of a safetensors file."""
    return _safetensors_bytes.load(data, "numpy")


def save(tensor_dict: Mapping[str, NDArray[Any]], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a safetensors file."""
    return _safetensors_bytes.save(tensor_dict, metadata)
