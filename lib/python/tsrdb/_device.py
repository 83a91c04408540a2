"""How a caller says where tensors should live, and how the library reaches that memory."""

import functools
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tsrdb import _core

if TYPE_CHECKING:
    import jax
    import torch

Device: TypeAlias = "torch.device | jax.Device | str | int | None"
Ranges = tuple[tuple[int, int, int], ...]


class Link(NamedTuple):
    """A device of the library's, and the stream whose queued work comes before ours."""

    device: _core.Device
    stream: int


class Part(NamedTuple):
    """A slice of a view, converted to the float dtype `to` unless that is None."""

    view: _core.View
    ranges: Ranges = ()
    to: str | None = None


@functools.cache
def host() -> Link:
    return Link(_core.Device(), 0)
