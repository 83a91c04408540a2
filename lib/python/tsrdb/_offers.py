"""Borrowed tensors for a loader that picks each one's device itself, as transformers does. Imports torch.

Uploading them beforehand would not do: transformers first reserves room for the whole model, so a GPU would need twice
that. Instead, a tensor that is asked to move to a GPU has the library send its stored values.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tsrdb import _core, _torch, _uploads
from tsrdb._device import Part


class _Offered(torch.Tensor):
    """Any operation on it but `[...]` gives plain tensors."""

    part: Part
    version: int  # Torch's count of the writes to it, while it had the stored values.

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.__getitem__ and args[1] is ...:
            return args[0]
        with torch._C.DisableTorchFunctionSubclass():
            if func is torch.Tensor.to and isinstance(args[0], cls):
                return args[0]._source_for(*args[1:], **kwargs).to(*args[1:], **kwargs)
            return func(*args, **kwargs)

    def _source_for(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """Takes the arguments of to(). Gives these values, on the GPU that they name if there is one."""
        device = kwargs.get("device", args[0] if args else None)
        uploader = _uploads.uploader(device) if isinstance(device, torch.device | str | int) else None
        if uploader and uploader.verifies() and self._version == self.version:
            return uploader.one(*self.part)
        return self.as_subclass(torch.Tensor)


def offer(tensor: torch.Tensor, header: _core.View) -> torch.Tensor:
    """`tensor` is what a dequantizing Framework borrowed from the header, or joined from it and its fellow shards."""
    with torch.inference_mode(False):  # Or else its writes would not be counted.
        plain = tensor.new_empty(0).set_(
            tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        offered = plain.as_subclass(_Offered)
    whole = _torch.wrap(header.name, tensor) if header.shard else header
    offered.part = Part(whole, (), "f32" if whole.quantized else None)
    offered.version = plain._version
    return offered
