"""Picks the module that knows a framework's tensors, _numpy, _torch or _jax. Each is imported only when needed."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from tsrdb import _core, _numpy
from tsrdb._device import Device, Part
from tsrdb._progress import Callback

if TYPE_CHECKING:
    from tsrdb._uploads import Uploader

FrameworkName = Literal["numpy", "torch", "jax"]

SCALAR_BYTES = 64
# A copy of any other dtype would not remember what it was.
_PLAIN = {"bool", "f16", "bf16", "f32", "f64", "c64", "c128", *(f"{sign}{8 << n}" for sign in "iu" for n in range(4))}


class Adapter(Protocol):
    """The functions that each framework's module offers."""

    def adopter(self, device: Device, /) -> Callable[[_core.View], Any]:
        """A function that turns a view into a tensor on `device`. On the CPU the two share their memory."""

    def why_unsupported(self, tensor: Any, /) -> str | None:
        """None if the tensor can be stored."""

    def address(self, tensor: Any, /) -> int:
        """Where its first value is in memory."""

    def identity(self, tensor: Any, /) -> Hashable:
        """Two tensors at one address are saved as tied if this is equal too."""

    def wrap(self, name: str, tensor: Any, /) -> _core.View | NDArray[Any]:
        """The tensor on the host, in a form that the extension can put."""

    def detached_copy(self, tensor: Any, /) -> Any:
        """The tensor's present values, on the CPU, safe from whatever is done to it next."""


@functools.cache  # An import statement for each tensor would cost more than wrapping it does.
def _torch_adapter() -> Adapter:
    from tsrdb import _torch

    return _torch


@functools.cache
def _jax_adapter() -> Adapter:
    from tsrdb import _jax

    return _jax


def adapter_named(name: str) -> Adapter:
    if name == "numpy":
        return _numpy
    if name == "torch":
        return _torch_adapter()
    if name == "jax":
        return _jax_adapter()
    raise ValueError(f"framework must be 'numpy', 'torch' or 'jax', found {name!r}; others borrow through DLPack")


def adapter_for(tensor: object) -> Adapter:
    """Takes a tensor of any of the three."""
    if isinstance(tensor, np.ndarray):
        return _numpy
    return _torch_adapter() if is_torch(tensor) else _jax_adapter()


def is_torch(value: object) -> bool:
    """Never imports torch: where it is not loaded, there are no torch tensors."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_jax(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def uploader_for(name: str, device: Device) -> "Uploader | None":
    """None unless this is torch on a CUDA device."""
    if name != "torch" or device is None:
        return None
    from tsrdb import _uploads

    return _uploads.uploader(device)


class Framework:
    """Borrows tensors for one framework and device. Names that were saved as tied get one tensor from it."""

    def __init__(self, name: str, device: Device = None, *, writable: bool = False, dequantize: bool = False) -> None:
        self.name = name
        self.device = device
        self.writable = writable or name != "numpy"
        self.dequantize = dequantize
        self.copies_scalars = False
        """Whether tensors of up to SCALAR_BYTES get memory of their own, and so keep no file alive."""
        self._tied: dict[int, Any] = {}
        self._uploaded: dict[_core.View, Any] = {}
        self.uploader = uploader_for(name, device)
        self.adopt: Callable[[_core.View], Any] = (
            self.uploader.one if self.uploader else adapter_named(name).adopter(device)
        )
        """Makes a tensor over the values of a view, which must be writable if the framework is."""

    @property
    def uploads(self) -> bool:
        """Whether tensors are verified on a GPU, which makes verifying a whole snapshot on the host needless."""
        return self.uploader is not None and self.uploader.verifies()

    def _part(self, header: _core.View) -> Part:
        return Part(header, (), "f32" if self.dequantize and header.quantized else None)

    def prepare(self, headers: Iterable[_core.View], progress: Callback | None = None) -> None:
        """Says which of these very headers will be borrowed, so that a GPU gets them all in one upload."""
        if self.uploader is None or not self.uploads:
            return
        wanted: dict[Hashable, _core.View] = {}
        for header in headers:
            if header.tie_group not in self._tied:
                wanted.setdefault(header.tie_group or header, header)
        tensors = self.uploader.many(list(map(self._part, wanted.values())), progress)
        for header, tensor in zip(wanted.values(), tensors, strict=True):
            if header.tie_group:
                self._tied.setdefault(header.tie_group, tensor)
            else:
                self._uploaded[header] = tensor

    def borrow_all(self, headers: Mapping[str, _core.View], progress: Callback | None = None) -> dict[str, Any]:
        self.prepare(headers.values(), progress)
        return {name: self.borrow(header) for name, header in headers.items()}

    def borrow(self, header: _core.View) -> Any:
        group = header.tie_group
        if group in self._tied:
            return self._tied[group]
        tensor: Any
        if self.uploader:
            tensor = self._uploaded.pop(header) if header in self._uploaded else self.uploader.one(*self._part(header))
        elif self.dequantize and header.quantized:
            tensor = self.adopt(header.copy((), "f32"))
        elif self.copies_scalars and header.nbytes <= SCALAR_BYTES and header.dtype in _PLAIN and not header.quantized:
            tensor = self.adopt(header.copy(()))
            if not self.writable:
                tensor.flags.writeable = False
        else:
            tensor = self.adopt(header.copy_on_write() if self.writable else header.slice(()))
        return self._tied.setdefault(group, tensor) if group else tensor

    def forget_ties(self) -> None:
        self._tied.clear()
