"""In place of safetensors.torch."""

from collections.abc import Mapping

from torch import Tensor

from tsrdb import _safetensors
from tsrdb._device import Device
from tsrdb._safetensors import safe_open
from tsrdb._snapshot import StrPath

__all__ = ["load_file", "safe_open", "save_file"]


def load_file(filename: StrPath, device: Device = "cpu", *, backend: str = "mmap") -> dict[str, Tensor]:
    """Every tensor, verified."""
    return safe_open(filename, "torch", device, backend=backend).get_tensors()


def save_file(tensors: Mapping[str, Tensor], filename: StrPath, metadata: Mapping[str, str] | None = None) -> None:
    """Makes the tensors, tied or strided as they may be, the collection "main" of the store at `filename`."""
    _safetensors.save_file(tensors, filename, metadata)
