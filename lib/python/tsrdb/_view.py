"""Views: a tensor's header, its slices, and its values in any framework."""

import operator
from itertools import chain, repeat
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tsrdb import _core, _metadata
from tsrdb._device import Device, Ranges
from tsrdb._dtypes import DTYPES, PACKED
from tsrdb._frameworks import Framework, adapter_named, is_torch, uploader_for
from tsrdb._quantization import Quantization, quantization_of

if TYPE_CHECKING:
    from torch import Tensor

AxisIndex = SupportsIndex | slice | EllipsisType
Index = AxisIndex | tuple[AxisIndex, ...]
FloatName = Literal["f64", "f32", "f16", "bf16"]

_OPEN = -(2**63)  # TSR_OPEN
_ALL = (_OPEN, _OPEN, 1)
_DLPACK_CPU = (1, 0)
_INT64 = np.dtype(np.int64)


def _bounded(number: SupportsIndex) -> int:
    return max(_OPEN + 1, min(operator.index(number), -_OPEN - 1))


def _range(index: object) -> tuple[int, int, int]:
    if isinstance(index, slice):
        if index.step == 0:
            raise ValueError("slice step cannot be zero")
        start, stop = (_OPEN if end is None else _bounded(end) for end in (index.start, index.stop))
        return start, stop, 1 if index.step is None else _bounded(index.step)
    if isinstance(index, bool | np.bool_) or not isinstance(index, SupportsIndex) or getattr(index, "ndim", 0) > 0:
        raise TypeError(f"a view takes integers, slices and '...' as indices, found {type(index).__name__}")
    return _bounded(index), 0, 0


def ranges_of(index: Index, rank: int) -> Ranges:
    indices = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, item in enumerate(indices) if item is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one '...'")
    if ellipses:
        indices[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (rank - len(indices) + 1)
    return tuple(map(_range, indices))


def _narrow(size: int, outer: tuple[int, int, int], inner: tuple[int, int, int]) -> tuple[int, int, int]:
    """The one range that takes from an axis what `inner` takes from what `outer` takes."""
    if _ALL in (outer, inner):
        return inner if outer == _ALL else outer
    first, second = (slice(*(None if end == _OPEN else end for end in part)) for part in (outer, inner))
    if second.step == 0:
        return range(size)[first][second.start], 0, 0
    taken = range(size)[first][second]
    if not taken:
        return 0, 0, 1
    return taken.start, _OPEN if taken.stop < 0 else _bounded(taken.stop), _bounded(taken.step)


def _row_indices(rows: Any) -> NDArray[Any]:
    """As the extension takes them."""
    if type(rows) is np.ndarray and rows.dtype is _INT64 and rows.flags.carray:
        return rows
    indices = np.asarray(rows.cpu() if is_torch(rows) else rows)
    kind = indices.dtype.kind
    # NumPy makes floats of an empty list, and objects of integers that are too big.
    is_empty_list = indices.size == 0 and not hasattr(rows, "dtype")
    if not (kind in "iu" or is_empty_list or (kind == "O" and all(type(index) is int for index in indices.flat))):
        raise TypeError(f"rows must be integers, found {indices.dtype}; np.flatnonzero() turns a mask into rows")
    if kind in "uO" and indices.size:
        for index in (int(indices.min()), int(indices.max())):
            if index != _bounded(index):
                raise IndexError(f"index {index} is out of range")
    return np.require(indices, _INT64, ("C", "A"))


def _runs_backwards(view: _core.View) -> bool:
    array = view.array()
    return any(stride < 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True))


class View:
    """A stored tensor, or a slice of one, from Snapshot.view(). It outlives its snapshot.

    Nothing is read until values are asked for, and then only the blocks that the slice touches are verified.
    """

    __slots__ = ("_framework", "_ranges", "_whole")

    def __init__(self, whole: _core.View, framework: Framework) -> None:
        self._whole = whole
        self._framework = framework
        # Applied only on use: borrowing reads, and a slice that splits a byte or a block can only be copied.
        self._ranges: Ranges = ()

    @property
    def name(self) -> str:
        return self._whole.name

    @property
    def dtype(self) -> str:
        """The store's name for it, such as "bf16" or "q4_k"."""
        return self._whole.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """In values, even where several share a byte."""
        return self._whole.slice_shape(self._ranges)

    @property
    def metadata(self) -> dict[str, Any]:
        return _metadata.public(self._whole.metadata())

    @property
    def quantization(self) -> Quantization | None:
        """The parameters of the whole tensor. None for ggml blocks, which carry their own."""
        return quantization_of(self._whole)

    def __repr__(self) -> str:
        return f"<tsrdb.View {self.name!r} {self.dtype} {list(self.shape)}>"

    def __getitem__(self, index: Index) -> "View":
        """Slices as NumPy does, with integers, slices and '...'."""
        part = View(self._whole, self._framework)
        shape = self.shape
        ranges = ranges_of(index, len(shape))
        part._ranges = self._compose(ranges, shape) if self._ranges else ranges
        self._whole.slice_shape(part._ranges)  # Raises for a bad index.
        return part

    def _compose(self, ranges: Ranges, shape: tuple[int, ...]) -> Ranges:
        """Turns ranges of this slice, which has `shape`, into ranges of the whole tensor."""
        if len(ranges) > len(shape):
            raise IndexError(f"tensor {self.name!r}: the slice indexes {len(ranges)} axes, but there are {len(shape)}")
        for axis, ((index, _, step), size) in enumerate(zip(ranges, shape, strict=False)):
            if step == 0 and not -size <= index < size:
                raise IndexError(f"tensor {self.name!r}: index {index} is out of range for axis {axis} of size {size}")
        inner = iter(ranges)
        return tuple(
            outer if outer[2] == 0 else _narrow(size, outer, next(inner, _ALL))
            for size, outer in zip(self._whole.shape, chain(self._ranges, repeat(_ALL)), strict=False)
        )

    def _borrow(self) -> _core.View:
        return self._whole.slice(self._ranges)

    def numpy(self) -> NDArray[Any]:
        """Borrows the stored values as a read-only array."""
        return self._borrow().array()

    def torch(self, device: Device = None) -> "Tensor":
        """Borrows the stored values as a tensor whose writes go nowhere else. The CPU takes no negative steps."""
        if uploader := uploader_for("torch", device):
            return uploader.one(self._whole, self._ranges)
        tensor: Tensor = adapter_named("torch").adopter(device)(self._borrow().copy_on_write())
        return tensor

    def dequantize(self, dtype: FloatName = "f32") -> Any:
        """A new tensor of floats, in the snapshot's framework. Works for any real dtype and any slice.

        Scales in other tensors, such as `weight_scale`, are applied. Packed fp4 codes give their weight, in its own
        shape, and so can be sliced only along the leading axes that the two share.
        """
        base, ranges = self._weight()
        if self._framework.uploader:
            return self._framework.uploader.one(base, ranges, dtype)
        return self._framework.adopt(base.copy(ranges, dtype))

    def _weight(self) -> tuple[_core.View, Ranges]:
        """What to dequantize."""
        base, ranges = self._whole, self._ranges
        if (weight := base.with_scales()).dtype != base.dtype:
            shared = len(weight.shape) - 1 if len(weight.shape) == len(base.shape) else min(1, len(weight.shape) - 1)
            if all(part == _ALL for part in ranges[shared:]):
                return weight, ranges[:shared]
        return base, ranges

    def take(self, rows: "ArrayLike | Tensor", dequantize: bool | FloatName = False) -> Any:
        """A copy of the rows that integers of any shape pick, as NumPy's `array[rows]`, in the snapshot's framework.

        Only the blocks that they touch are verified. The values are the stored ones, without scales, unless
        `dequantize` is True, which gives f32 as dequantize() does, or names another dtype.
        """
        indices = _row_indices(rows)
        if not dequantize:
            return self._framework.adopt(self._whole.take(self._ranges, indices))
        base, ranges = self._weight()
        dtype = "f32" if isinstance(dequantize, int | np.bool_) else dequantize
        return self._framework.adopt(base.take(ranges, indices, dtype))

    def tobytes(self) -> bytes:
        """A copy of the stored values, packed row-major."""
        return self._whole.copy(self._ranges).array().tobytes()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Borrows where it can, unless `copy`. If that is False and it cannot, raises ValueError."""
        values = None if copy else self._borrow_if_whole(copy)
        array = (self._whole.copy(self._ranges) if values is None else values).array()
        if copy is False and dtype is not None and array.dtype != dtype:
            raise ValueError(f"{self.name!r} is {array.dtype}, so giving it as {np.dtype(dtype)} needs a copy")
        return np.asarray(array, dtype)

    def _borrow_if_whole(self, copy: bool | None) -> _core.View | None:
        """None if the slice splits a byte or a block, and a copy will do."""
        try:
            return self._borrow()
        except ValueError:
            if copy is False:
                raise
            return None

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lends copy-on-write pages, so that a consumer that writes harms nothing, or a copy if `copy` or if it must.

        If it must and `copy` is False, raises BufferError.
        """
        if stream is not None or dl_device not in (None, _DLPACK_CPU):
            raise BufferError("a view lives on the CPU, which has no streams")
        try:
            borrowed = None if copy else self._borrow_if_whole(copy)
            if borrowed is not None and copy is None and _runs_backwards(borrowed):
                borrowed = None
            values = self._whole.copy(self._ranges) if borrowed is None else borrowed.copy_on_write(copy is False)
        except ValueError as error:
            raise BufferError(str(error)) from None
        row = DTYPES.get(self.dtype, PACKED)
        return values.capsule(row.code, row.bits, max_version is not None and max_version[0] >= 1, borrowed is None)
