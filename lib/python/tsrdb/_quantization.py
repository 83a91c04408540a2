"""Stored tensors' scales and zero points."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tsrdb import _core
from tsrdb._dtypes import TO_NUMPY


@dataclass(frozen=True, eq=False)
class Quantization:
    """value = (stored - zero point) * scale, with one scale and zero point for each block of the tensor."""

    scheme: Literal["symmetric", "affine"]
    block: tuple[int, ...]
    """How many neighbours along each axis share a block. 0 stands for the whole axis."""
    scales: NDArray[Any]
    """Shaped like the grid of blocks, so per-tensor and per-axis scales broadcast against the tensor."""
    zero_points: NDArray[Any] | None
    """Shaped like the scales, or None if symmetric."""


def with_scales_joined(headers: dict[str, _core.View]) -> dict[str, _core.View]:
    """Puts one quantized weight in the place of its codes and the tensors that hold their scales."""
    weights = (header.with_scales() for header in headers.values() if not header.holds_scales)
    return {weight.name: weight for weight in weights}


def quantization_of(whole: _core.View) -> Quantization | None:
    fields = whole.quant()
    if fields and not fields[1]:
        fields = whole.slice(()).quant()  # Long lists of scales come with the payload.
    if not fields or not fields[1]:
        return None
    block, scales, zero_points = fields
    grid = [-(-size // step) if step else 1 for size, step in zip(whole.shape, block, strict=True)]

    def array(dtype: str, data: bytes) -> NDArray[Any]:
        return np.frombuffer(data, TO_NUMPY[dtype]).reshape(grid)

    assert scales
    if zero_points is None:
        return Quantization("symmetric", block, array(*scales), None)
    return Quantization("affine", block, array(*scales), array(*zero_points))
