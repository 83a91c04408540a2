"""In place of safetensors.flax."""

from collections.abc import Mapping

from jax import Array

from tsrdb import _safetensors, _safetensors_bytes
from tsrdb._safetensors import safe_open
from tsrdb._snapshot import StrPath
from tsrdb._verification import Verify

__all__ = ["load", "load_file", "safe_open", "save", "save_file"]


def load_file(filename: StrPath, *, backend: str = "mmap", verify: Verify = True) -> dict[str, Array]:
    """Every tensor, verified."""
    return safe_open(filename, "flax", backend=backend, verify=verify).get_tensors()


def save_file(tensors: Mapping[str, Array], filename: StrPath, metadata: Mapping[str, str] | None = None) -> None:
    """Makes the arrays the collection "main" of the store at `filename`, which is a directory."""
    _safetensors.save_file(tensors, filename, metadata)


def load(data: bytes) -> dict[str, Array]:
    """Copies of the arrays in the bytes of a safetensors file."""
    return _safetensors_bytes.load(data, "jax")


def save(tensors: Mapping[str, Array], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a safetensors file."""
    return _safetensors_bytes.save(tensors, metadata)
