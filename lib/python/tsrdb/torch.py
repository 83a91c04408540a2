"""In place of safetensors.torch, and for live modules."""

from collections.abc import Mapping

from torch import Tensor
from torch.nn import Module

from tsrdb import _module_loading, _safetensors, _safetensors_bytes, _swap
from tsrdb._device import Device
from tsrdb._safetensors import safe_open
from tsrdb._snapshot import Snapshot, StrPath
from tsrdb._verification import Verify

__all__ = ["load", "load_file", "load_model", "safe_open", "save", "save_file", "save_model", "swap_weights"]


def load_file(
    filename: StrPath, device: Device = "cpu", *, backend: str = "mmap", verify: Verify = True
) -> dict[str, Tensor]:
    """Every tensor, verified."""
    return safe_open(filename, "torch", device, backend=backend, verify=verify).get_tensors()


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
    model: Module,
    filename: StrPath,
    strict: bool = True,
    device: Device = "cpu",
    *,
    backend: str = "mmap",
    verify: Verify = True,
) -> tuple[set[str], list[str]]:
    """Copies a store or a file into the model. Returns the missing and the unexpected names, or if `strict`, raises
    RuntimeError for them.

    A name is not missing if the model ties it to one that is there. One is unexpected if a tie overwrites its values.
    """
    return _module_loading.load(model, load_file(filename, device, backend=backend, verify=verify), strict)


def save_model(
    model: Module, filename: StrPath, metadata: Mapping[str, str] | None = None, force_contiguous: bool = True
) -> None:
    """Saves the model's state_dict(). Tied names are all kept, at no cost, and any strides are fine either way."""
    save_file(model.state_dict(), filename, metadata)


def swap_weights(
    model: Module, snapshot: Snapshot, *, prefix: str | None = None, cast: bool = False, strict: bool = True
) -> None:
    """Gives a live module the snapshot's parameters and buffers: borrowed on the CPU, and written in place elsewhere.

    Each parameter stays the same object, and ties are kept; one stored name of a tied tensor is enough. Nothing changes
    if a tensor is missing (NotFoundError), damaged (CorruptionError), or of another shape or dtype (ValueError).
    `prefix` picks a subtree of a checkpoint, such as "model". `cast` converts floats to the model's dtypes. If
    `strict`, a stored tensor that the model's own layers have no place for is a ValueError too.

    No other thread may run the model meanwhile.
    """
    if not isinstance(snapshot, Snapshot):
        raise TypeError(f"expected a snapshot from tsrdb.open(), found {type(snapshot).__name__}")
    _swap.swap_weights(model, snapshot._native, prefix, cast, strict)
