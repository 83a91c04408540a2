"""In place of safetensors.torch."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import Module

from tsrdb import _module_loading, _safetensors, _safetensors_bytes
from tsrdb._device import Device
from tsrdb._safetensors import safe_open
from tsrdb._snapshot import StrPath

__all__ = ["load", "load_file", "load_model", "safe_open", "save", "save_file", "save_model"]


def load_file(filename: StrPath, device: Device = "cpu", *, backend: str = "mmap") -> dict[str, Tensor]:
    """Every tensor, verified."""
    return safe_open(filename, "torch", device, backend=backend).get_tensors()


def save_file(tensors: Mapping[str, Tensor], filename: StrPath, metadata: Mapping[str, str] | None = None) -> None:
    """Makes the tensors, tied or strided as they may be, the collection "main" of the store at `filename`."""
    _safetensors.save_file(tensors, filename, metadata)


def load(data: bytes) -> dict[str, Tensor]:
    """Copies of the tensors in the bytes of a safetensors file."""
    return _safetensors_bytes.load(data, "torch")


def save(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> bytes:
    """The bytes of a safetensors file, in which tied tensors are written once for each name."""
    return _safetensors_bytes.save(tensors, metadata)


def load_model(
    model: Module, filename: StrPath, strict: bool = True, device: Device = "cpu", *, backend: str = "mmap"
) -> tuple[set[str], list[str]]:
    """Copies a store or a file into the model. Returns the missing and the unexpected names, or if `strict`, raises
    RuntimeError for them.

    A name is not missing if the model ties it to one that is there. One is unexpected if a tie overwrites its values.
    """
    return _module_loading.load(model, load_file(filename, device, backend=backend), strict)


def save_model(
    model: Module, filename: StrPath, metadata: Mapping[str, str] | None = None, force_contiguous: bool = True
) -> None:
    """Saves the model's state_dict(). Tied names are all kept, at no cost, and any strides are fine either way."""
    save_file(model.state_dict(), filename, metadata)
