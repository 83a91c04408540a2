"""Torch tensors, out of a store and into it. Importing this module imports torch."""

import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from tsrdb import _core, _cuda
from tsrdb._device import Device
from tsrdb._dtypes import BOOL, DTYPES, INT, PACKED, UINT
from tsrdb._quantization import Quantization, quantization_of

Shape = tuple[int, ...]

_TO_TORCH: dict[str, torch.dtype] = {
    name: getattr(torch, row.torch) for name, row in DTYPES.items() if row.torch and hasattr(torch, row.torch)
}
_FROM_TORCH = {dtype: name for name, dtype in _TO_TORCH.items()}
_SUB_BYTE = {"quint4x2": 4, "quint2x4": 2}  # Bits per value.
_QUANTIZED = {"qint8", "quint8", "qint32", *_SUB_BYTE}

# The DLPack types of the dtypes that every supported torch accepts. The rest are lent as integers, then recast.
_DIRECT = {
    name: (row.code, row.bits)
    for name, row in DTYPES.items()
    if row.code <= BOOL and not name.startswith(("q", "bits", "f4"))
}

# ---- Out of a store ----


def _channel_axis(quant: Quantization, shape: Shape) -> int | None:
    """The axis that has one scale for each index, if no other axis has several."""
    axes = (axis for axis, block in enumerate(quant.block) if block == 1 and quant.scales.size == shape[axis])
    return next(axes, None)


def _empty_quantized(view: _core.View) -> torch.Tensor | None:
    """A quantized tensor with the view's shape and parameters, if torch has such a scheme."""
    quant = quantization_of(view) if view.dtype in _QUANTIZED else None
    if quant is None:
        return None
    dtype = _TO_TORCH[view.dtype]
    scales = quant.scales.ravel()
    zeros = np.zeros(scales.shape, np.int64) if quant.zero_points is None else quant.zero_points.ravel()
    integral = zeros.dtype.kind in "iu"
    axis = _channel_axis(quant, view.shape)
    if axis is not None:
        return torch._empty_per_channel_affine_quantized(
            view.shape,
            scales=torch.from_numpy(scales.astype(np.float64 if integral else np.float32)),
            zero_points=torch.from_numpy(zeros.astype(np.int64 if integral else np.float32)),
            axis=axis,
            dtype=dtype,
        )
    if scales.size == 1 and integral:
        return torch._empty_affine_quantized(view.shape, scale=float(scales[0]), zero_point=int(zeros[0]), dtype=dtype)
    return None


def _reinterpretation(view: _core.View) -> torch.dtype | None:
    """The dtype to give a view that is lent as integers, if torch has one."""
    if view.dtype in _QUANTIZED or (view.dtype == "f4_e2m1" and (not view.shape or view.shape[-1] % 2)):
        return None
    return _TO_TORCH.get(view.dtype)


def plain_dtype(name: str) -> torch.dtype | None:
    """Torch's dtype, if a tensor of it has the stored shape and needs nothing but the stored bytes."""
    return None if name in _QUANTIZED or name == "f4_e2m1" else _TO_TORCH.get(name)


def holds_exactly(header: _core.View) -> bool:
    """Whether torch can represent the tensor's dtype and scales, rather than only its raw integers or bytes."""
    if header.quantized:
        return _empty_quantized(header.slice(())) is not None
    return _reinterpretation(header) is not None


def _adopt_unusual(view: _core.View) -> torch.Tensor:
    row = DTYPES.get(view.dtype, PACKED)
    stored = from_dlpack(view.capsule(INT if row.code == INT or row.bits > 8 else UINT, row.bits))
    dtype = _reinterpretation(view)
    if dtype is not None:
        return stored.view(dtype)
    quantized = _empty_quantized(view)
    if quantized is None:
        warnings.warn(
            f"torch has no type for these {view.dtype} tensors, so they come as their stored integers or bytes; "
            "load(..., dequantize=True) and View.dequantize() give values",
            stacklevel=1,
        )
        return stored
    if view.dtype not in _SUB_BYTE:
        return quantized.set_(stored.untyped_storage(), 0, stored.shape, stored.stride())
    # Torch asks sub-byte storage to be longer than its values, so it cannot be borrowed.
    storage = torch.empty(0, dtype=stored.dtype).set_(quantized.untyped_storage())
    storage[: stored.numel()] = stored.flatten()
    return quantized


def adopt(view: _core.View) -> torch.Tensor:
    """A tensor over the memory of a writable view."""
    direct = _DIRECT.get(view.dtype)
    return from_dlpack(view.capsule(*direct)) if direct else _adopt_unusual(view)


def adopter(device: Device) -> Callable[[_core.View], torch.Tensor]:
    if device is None or torch.device(device).type == "cpu":
        return adopt
    return lambda view: adopt(view).to(device)


def dtype_of(header: _core.View) -> torch.dtype | None:
    return _TO_TORCH.get(header.dtype)


# ---- Into a store ----


def _outruns_storage(tensor: torch.Tensor) -> bool:
    """FSDP and offloading libraries shrink a storage under its tensors, and reading one of those would crash."""
    if not (tensor.is_cpu or tensor.is_cuda) or not tensor.numel():
        return False
    if tensor.is_contiguous():
        span = tensor.numel()
    else:
        span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    bits = _SUB_BYTE.get(_FROM_TORCH[tensor.dtype], 8 * tensor.element_size())
    return (int(tensor.storage_offset()) + span) * bits > 8 * tensor.untyped_storage().nbytes()


def why_unsupported(tensor: torch.Tensor) -> str | None:
    kind = type(tensor)
    if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"a {kind.__name__} is not a plain tensor; sharded tensors are saved through tsrdb.distributed"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "a sparse or nested tensor must be made dense, or split into its parts"
    if tensor.is_meta or (kind is not torch.Tensor and torch.nn.parameter.is_lazy(tensor)):
        return "the tensor has no values yet"
    if tensor.dtype not in _FROM_TORCH:
        return f"a store has no dtype for {tensor.dtype}"
    if _FROM_TORCH[tensor.dtype] in _SUB_BYTE and not tensor.is_contiguous():
        return f"a {tensor.dtype} tensor must be contiguous"
    if _outruns_storage(tensor):
        return "its storage has been freed, as FSDP does between uses; save the module's state_dict()"
    return None


def address(tensor: torch.Tensor) -> int:
    return int(tensor.data_ptr())


def identity(tensor: torch.Tensor) -> Hashable:
    return (tensor.device, tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg())


def _parameters(tensor: torch.Tensor) -> tuple[Shape, NDArray[Any], NDArray[Any]]:
    if tensor.qscheme() == torch.per_tensor_affine:
        return (0,) * tensor.ndim, np.array([tensor.q_scale()]), np.array([tensor.q_zero_point()])
    block = tuple(int(axis == tensor.q_per_channel_axis()) for axis in range(tensor.ndim))
    scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    return block, scales.contiguous().numpy(force=True), zero_points.contiguous().numpy(force=True)


def has_scales_of(tensor: torch.Tensor, view: _core.View) -> bool:
    """Whether a quantized tensor has the parameters that loading the view would give it."""
    loaded = _empty_quantized(view)
    if loaded is None:
        return False
    (block, *arrays), (stored_block, *stored_arrays) = _parameters(tensor), _parameters(loaded)
    return block == stored_block and all(map(np.array_equal, arrays, stored_arrays))


def stored_form(tensor: torch.Tensor) -> tuple[str, Shape]:
    """Its dtype and shape in a store."""
    dtype, shape = _FROM_TORCH[tensor.dtype], tensor.shape
    if dtype == "f4_e2m1":  # Torch counts pairs.
        return dtype, (*shape[:-1], 2 * shape[-1]) if shape else (2,)
    return dtype, shape


def wrap(name: str, tensor: torch.Tensor, shard: tuple[Shape, Shape] | None = None) -> _core.View:
    """A view for putting, over the tensor's own memory if that is on the CPU."""
    return _wrap(name, tensor, shard, stays_on_gpu=False)


def wrap_in_place(name: str, tensor: torch.Tensor, shard: tuple[Shape, Shape] | None = None) -> "_core.Wrapped":
    """The same, except that a GPU's memory is left there, to be streamed by the library if it can."""
    if not tensor.is_cpu and tensor.numel() and (link := _cuda.link(tensor.device)):
        with suppress(torch.cuda.OutOfMemoryError):  # There is no room to pack it there.
            return _wrap(name, tensor, shard, stays_on_gpu=True), *link
    return wrap(name, tensor, shard)


def _wrap(name: str, tensor: torch.Tensor, shard: tuple[Shape, Shape] | None, stays_on_gpu: bool) -> _core.View:
    dtype, shape = stored_form(tensor)
    quant = None
    if dtype in _QUANTIZED:
        quant = _parameters(tensor)
        tensor = tensor.int_repr()
    elif dtype == "f4_e2m1":
        tensor = tensor.view(torch.uint8).contiguous()
    elif tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if not tensor.is_cpu:
        tensor = tensor.detach().contiguous() if stays_on_gpu else tensor.detach().cpu()
    strides = None if tensor.is_contiguous() else tuple(step * tensor.element_size() for step in tensor.stride())
    return _core.wrap(name, tensor, tensor.data_ptr(), dtype, shape, strides, quant, shard)


def detached_copy(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_quantized:
        return tensor.detach().to("cpu", copy=True)
    if not tensor.is_cpu:
        return tensor.cpu()
    return deepcopy(tensor)  # Unlike clone(), it knows the sub-byte dtypes.
