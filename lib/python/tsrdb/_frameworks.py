"""Turns stored tensors into those of NumPy or torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tsrdb import _core

if TYPE_CHECKING:
    import torch

FrameworkName = Literal["numpy", "torch"]
Device: TypeAlias = "torch.device | str | int | None"


class Framework:
    """Borrows tensors for one framework and device. Names that were saved as tied get one tensor from it."""

    def __init__(self, name: str, device: Device = None, *, writable: bool = False, dequantize: bool = False) -> None:
        self.name = name
        self.device = device
        self.writable = writable or name == "torch"
        self.dequantize = dequantize
        self._tied: dict[int, Any] = {}
        self.adopt: Callable[[_core.View], Any]
        """Makes a tensor over the values of a view, which must be writable if the framework is."""

        if name == "torch":
            from tsrdb import _torch

            self.adopt = _torch.adopter(device)
        elif name != "numpy":
            raise ValueError(f"framework must be 'numpy' or 'torch', found {name!r}; others borrow through DLPack")
        elif device is not None and str(device) != "cpu":
            raise ValueError(f"NumPy arrays live on the CPU, so device={device!r} needs framework='torch'")
        else:
            self.adopt = _core.View.array

    def borrow(self, header: _core.View) -> Any:
        group = header.tie_group
        if group in self._tied:
            return self._tied[group]
        if self.dequantize and header.quantized:
            tensor = self.adopt(header.copy((), "f32"))
        else:
            tensor = self.adopt(header.copy_on_write() if self.writable else header.slice(()))
        return self._tied.setdefault(group, tensor) if group else tensor

    def forget_ties(self) -> None:
        self._tied.clear()
