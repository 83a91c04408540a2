"""In place of safetensors.numpy."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from tsrdb import _safetensors
from tsrdb._safetensors import safe_open
from tsrdb._snapshot import StrPath

__all__ = ["load_file", "safe_open", "save_file"]


def load_file(filename: StrPath, *, backend: str = "mmap") -> dict[str, NDArray[Any]]:
    """Every tensor, verified. Unlike those of tsrdb.load(), the arrays may be written to."""
    return safe_open(filename, "numpy", backend=backend).get_tensors()


def save_file(
    tensor_dict: Mapping[str, NDArray[Any]], filename: StrPath, metadata: Mapping[str, str] | None = None
) -> None:
    """Makes the arrays the collection "main" of the store at `filename`, which is a directory."""
    _safetensors.save_file(tensor_dict, filename, metadata)
