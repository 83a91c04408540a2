"""Copies of a GPU's tensors for a background save, in host memory that the next save uses again."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tsrdb import _core, _tensors
from tsrdb._device import Link
from tsrdb._errors import DeviceError
from tsrdb._frameworks import is_torch

_ALIGNMENT = 256


def _room(tensor: Any) -> int:
    return int(-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT)


def _link(tensor: Any) -> Link | None:
    if not is_torch(tensor) or not tensor.is_cuda or tensor.is_quantized or not tensor.numel():
        return None
    from tsrdb import _cuda

    return _cuda.link(tensor.device)


class Staging:
    """Serves one save at a time: each copy overwrites the last."""

    def __init__(self) -> None:
        self._memory: dict[_core.Device, _core.Staging] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Staging, ()  # So that its manager can be pickled.

    def copy(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """The tensors' present values, on the CPU, safe from whatever is done to them next."""
        groups: dict[Link | None, dict[str, Any]] = defaultdict(dict)
        for name, tensor in tensors.items():
            groups[_link(tensor)][name] = tensor
        copies = {name: _tensors.detached_copy(tensor) for name, tensor in groups.pop(None, {}).items()}
        for link, group in groups.items():
            assert link
            copies |= self._download(link, group)
        return {name: copies[name] for name in tensors}

    def _download(self, link: Link, tensors: Mapping[str, Any]) -> dict[str, Any]:
        import torch

        size = sum(map(_room, tensors.values()))
        if len(self._memory.get(link.device, ())) < size:
            self._memory.pop(link.device, None)
            self._memory[link.device] = _core.Staging(size)
        memory = self._memory[link.device]
        copies, ranges, offset = {}, [], 0
        for name, tensor in tensors.items():
            try:
                packed = tensor.detach().resolve_conj().resolve_neg().contiguous()
            except torch.cuda.OutOfMemoryError:
                copies[name] = _tensors.detached_copy(tensor)
                continue
            where = (packed.data_ptr(), packed.nbytes, offset)
            if packed.data_ptr() == tensor.data_ptr():
                ranges.append(where)
            else:  # At once, so that the GPU holds one such copy at a time.
                link.device.download((where,), memory, link.stream)
            del packed
            flat = torch.frombuffer(memory, dtype=torch.uint8, count=tensor.nbytes, offset=offset)
            copies[name] = flat.view(tensor.dtype).view(tensor.shape)
            offset += _room(tensor)
        link.device.download(tuple(ranges), memory, link.stream)
        return copies

    def pin(self) -> None:
        """Lets later copies go straight into the memory. That takes a while, so call it when nothing waits."""
        for device, memory in self._memory.items():
            with suppress(DeviceError, MemoryError):  # Copies then go through the pinned slots, as the first did.
                device.pin(memory)
