"""Stored values into CUDA tensors: torch allocates them, and the library fills and verifies them. Imports torch."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from tsrdb import _core, _cuda, _torch
from tsrdb._device import Device, Link, Part, Ranges
from tsrdb._live_torch import LiveTensor
from tsrdb._progress import Callback


def _on_host(part: Part, stored: bool) -> torch.Tensor:
    view, ranges, to = part
    if to:
        return _torch.adopt(view.copy(ranges, to))
    if view.writable and not ranges:
        return _torch.adopt(view)
    borrowable = stored and all(step >= 0 for _, _, step in ranges)
    return _torch.adopt(view.slice(ranges).copy_on_write() if borrowable else view.copy(ranges))


class Uploader:
    """Makes tensors on a CUDA device. One without an index is whichever is current at each call."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def verifies(self) -> bool:
        """Whether tensors are verified where they land, and not copied by torch."""
        return _cuda.link(self._device) is not None

    def one(self, view: _core.View, ranges: Ranges = (), to: str | None = None, stored: bool = True) -> torch.Tensor:
        return self.many([Part(view, ranges, to)], stored=stored)[0]

    def many(self, parts: Sequence[Part], progress: Callback | None = None, stored: bool = True) -> list[torch.Tensor]:
        """The tensors are complete on return, so any stream may use them. The views of a file are not `stored`."""
        link = _cuda.link(self._device)
        if link is None:
            return [_on_host(part, stored).to(self._device) for part in parts]
        tensors = [self._allocate(part, stored) for part in parts]
        places = tuple(
            (*part, tensor.data_ptr(), tensor.nbytes)
            for part, tensor in zip(parts, tensors, strict=True)
            if not tensor.is_quantized
        )
        link.device.load(places, link.stream, progress)
        return tensors

    def _allocate(self, part: Part, stored: bool) -> torch.Tensor:
        """Room for a part. Only a quantized tensor of torch's, which has parameters too, comes filled."""
        dtype = _torch.plain_dtype(part.to or part.view.dtype)
        if dtype is not None:
            return torch.empty(part.view.slice_shape(part.ranges), dtype=dtype, device=self._device)
        like = _on_host(part, stored)
        if like.is_quantized:
            return like.to(self._device)
        return torch.empty(like.shape, dtype=like.dtype, device=self._device)


def uploader(device: Device) -> Uploader | None:
    """None for any but a CUDA device. Does not start CUDA, so a process may still fork."""
    return Uploader(torch.device(device)) if device is not None and torch.device(device).type == "cuda" else None


class Filler:
    """Copies parts into torch tensors that exist, on any device, converting as Tensor.copy_() does.

    Those that a GPU can take as they are wait for flush(), and then go in one upload.
    """

    def __init__(self) -> None:
        self._waiting: dict[Link, dict[int, tuple[Part, LiveTensor]]] = defaultdict(dict)

    def add(self, part: Part, target: torch.Tensor) -> None:
        if not target.is_cuda:
            target.copy_(_on_host(part, True))
            return
        live = None if _torch.why_unsupported(target) or not target.numel() else LiveTensor(target)
        stored = (part.to or part.view.dtype, part.view.slice_shape(part.ranges))
        if live is None or live.link is None or (live.dtype, live.shape) != stored:
            target.copy_(Uploader(target.device).one(*part))
            return
        if (earlier := self._waiting[live.link].get(live.address)) and earlier[1].nbytes > live.nbytes:
            self.flush()
        live.note_write()
        self._waiting[live.link][live.address] = (part, live)  # Of tied tensors the last wins, as with copy_().

    def flush(self) -> None:
        while self._waiting:
            link, copies = self._waiting.popitem()
            places = tuple((*part, live.address, live.nbytes) for part, live in copies.values())
            link.device.load(places, link.stream, None)
