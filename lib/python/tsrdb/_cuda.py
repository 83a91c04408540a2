"""The library's CUDA back end, for torch's devices. Importing this module imports torch."""

import functools
import os
import warnings

import torch

from tsrdb import _core
from tsrdb._device import Link
from tsrdb._errors import DeviceError


def _open_making_room(index: int) -> _core.Device:
    try:
        return _core.Device(index)
    except MemoryError:  # In a long run, torch's allocator may have come to hold all the memory that is free.
        torch.cuda.empty_cache()
        return _core.Device(index)


@functools.cache  # Opening proves the kernels, and a handle keeps its pinned slots.
def _open(index: int) -> _core.Device | None:
    try:
        return _open_making_room(index)
    except (DeviceError, MemoryError) as error:
        warnings.warn(
            f"cannot use cuda:{index} directly, so torch will copy its tensors, which is slower and verifies them only "
            f"on the host: {error}. TSRDB_CUDA=0 chooses that without this warning.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None


def link(device: torch.device) -> Link | None:
    """The way to a device, after the calling thread's current stream on it. None if torch must do the copying."""
    if device.type != "cuda" or torch.version.hip or os.environ.get("TSRDB_CUDA") == "0":  # ROCm says "cuda" too.
        return None
    stream = torch.cuda.current_stream(device)
    opened = _open(stream.device.index)
    return opened and Link(opened, stream.cuda_stream)
