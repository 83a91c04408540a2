"""NumPy arrays, out of a store and into it."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsrdb import _core
from tsrdb._device import Device
from tsrdb._dtypes import FROM_NUMPY


class AttributedArray(np.ndarray[Any, Any]):
    """Stands for a torch tensor with attributes of its own, for which a plain array has no room."""


# ---- Out of a store ----


def adopter(device: Device) -> Callable[[_core.View], NDArray[Any]]:
    if device is not None and str(device) != "cpu":
        raise ValueError(f"NumPy arrays live on the CPU, so device={device!r} needs framework='torch'")
    return _core.View.array


# ---- Into a store ----


def _borrowed_from(array: NDArray[Any]) -> _core.View | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _core.View) else None


def why_unsupported(array: NDArray[Any]) -> str | None:
    if type(array) is not np.ndarray and not isinstance(array, np.memmap | np.matrix | AttributedArray):
        return f"a {type(array).__name__} may hold more than its values; np.asarray() gives those alone"
    if FROM_NUMPY[array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")] is None:
        return f"a store has no dtype for NumPy's {array.dtype}"
    return None


def address(array: NDArray[Any]) -> int:
    return _core.address(array)


def identity(array: NDArray[Any]) -> Hashable:
    # A store keeps equal payloads once, so borrowed arrays may share an address without being tied.
    view = _borrowed_from(array)
    return (array.dtype, array.shape, array.strides, view and (view.tie_group or view))


def wrap(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """The extension takes a plain array in native byte order as it is."""
    return np.asarray(array, array.dtype.newbyteorder("="))


def detached_copy(array: NDArray[Any]) -> NDArray[Any]:
    """An array over a store's read-only pages cannot change, so it needs no copy."""
    view = _borrowed_from(array)
    return array if view and not view.writable else np.array(array)
