"""A torch tensor as _live.py needs it. Importing this module imports torch."""

from typing import Self

import torch

from tsrdb import _core, _cuda, _torch
from tsrdb._device import Link, host


def _link(device: torch.device) -> Link | None:
    return host() if device.type == "cpu" else _cuda.link(device)


class LiveTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.dtype, self.shape = _torch.stored_form(tensor)
        self.strides = tuple(step * tensor.element_size() for step in tensor.stride()) or (0,) * len(self.shape)
        self.address, self.nbytes, self.identity = _torch.address(tensor), tensor.nbytes, _torch.identity(tensor)
        is_packed = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg() or tensor.is_quantized)
        self.link = _link(tensor.device) if is_packed else None

    def why_unwritable(self) -> str | None:
        return "a quantized tensor's scales cannot change in place" if self.tensor.is_quantized else None

    def has_scales_of(self, view: _core.View) -> bool:
        return not self.tensor.is_quantized or _torch.has_scales_of(self.tensor, view)

    def _reachable(self) -> torch.device:
        return self.tensor.device if _link(self.tensor.device) else torch.device("cpu")

    def packed(self) -> Self:
        values = self.tensor.int_repr() if self.tensor.is_quantized else self.tensor.detach()
        return type(self)(torch.empty(values.shape, dtype=values.dtype, device=self._reachable()).copy_(values))

    def blank(self) -> Self:
        return type(self)(torch.empty(self.tensor.shape, dtype=self.tensor.dtype, device=self._reachable()))

    def assign(self, values: Self, /) -> None:
        with torch.inference_mode(self.tensor.is_inference()), torch.no_grad():
            self.tensor.copy_(values.tensor)
        if self.tensor.is_cuda:  # Like the library's own copies, it must have arrived for any stream.
            torch.cuda.current_stream(self.tensor.device).synchronize()

    def note_write(self) -> None:
        if not self.tensor.is_inference():
            torch.autograd.graph.increment_version(self.tensor)
