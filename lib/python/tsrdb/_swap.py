"""Putting new weights into a live module. Importing this module imports torch."""

import functools
import sys
from collections.abc import Collection, Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch

from tsrdb import _core, _live, _metadata, _torch
from tsrdb._device import Part
from tsrdb._errors import NotFoundError
from tsrdb._frameworks import Framework
from tsrdb._live import Live
from tsrdb._quantization import with_scales_joined

Headers = Mapping[str, _core.View]

_FLOATS = ("f64", "f32", "f16", "bf16")


def _weights_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Its parameters and persistent buffers themselves, under every name that a checkpoint would give them."""
    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    state = {name: item for name, item in model.state_dict(keep_vars=True).items() if not name.endswith("_extra_state")}
    if copies := [name for name, item in state.items() if id(item) not in own]:
        raise TypeError(f"cannot swap {_live.few(copies)}: not a parameter or a buffer; use load_state_dict()")
    return state


def _headers_of(snapshot: _core.Snapshot, prefix: str, names: Collection[str]) -> Headers:
    """Weights whose scales are tensors of their own are joined, unless the model keeps such scales itself."""
    headers = {name: header for name, header in snapshot.headers().items() if name.startswith(prefix)}
    scales = [name.removeprefix(prefix) for name, header in headers.items() if header.holds_scales]
    if scales and not any(name in names for name in scales):
        headers = with_scales_joined(headers)
    return {name.removeprefix(prefix): header for name, header in headers.items()}


def _loaded_dtype(header: _core.View) -> str:
    return "f32" if header.quantized else header.dtype


def _refuse_cast(name: str, stored: str, live: str) -> ValueError:
    return ValueError(f"cannot swap {name!r}: it is {live}, but the snapshot gives {stored}; cast=True converts it")


def _fit(name: str, tensor: Live, view: _core.View, *, cast: bool) -> Part:
    stored = _loaded_dtype(view)
    converts = view.quantized or (stored in _FLOATS and stored != tensor.dtype)
    if not (converts and tensor.dtype in _FLOATS and tensor.shape == view.shape):
        return _live.exactly(name, tensor, view)
    if stored != tensor.dtype and not cast:
        raise _refuse_cast(name, stored, tensor.dtype)
    return Part(view, (), tensor.dtype)


def _surplus(model: torch.nn.Module, names: Iterable[str]) -> list[str]:
    """Of stored names that the model lacks, those that look like its own, such as a further layer's."""

    def root(name: str) -> str:
        first = name.partition(".")[0]
        return "0" if first.isdigit() else first

    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    roots = {root(name) for name, _ in model.named_parameters(remove_duplicate=False)}
    return sorted(name for name in names if root(name) in roots and name not in buffers and "._extra_state" not in name)


def _as_transformers_loads(
    model: Any, headers: Headers, weights: Mapping[str, torch.Tensor], cast: bool
) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Many models rename or fuse a published checkpoint's tensors. Gives the result, and the names that were unused."""
    dtypes = {_torch.stored_form(tensor)[0] for tensor in weights.values()}
    for name, header in headers.items():
        if not cast and _loaded_dtype(header) in _FLOATS and _loaded_dtype(header) not in dtypes:
            raise _refuse_cast(name, _loaded_dtype(header), str(model.dtype))
    fresh, report = type(model).from_pretrained(
        None,
        config=deepcopy(model.config),
        state_dict=Framework("torch", dequantize=True).borrow_all(headers),
        dtype=model.dtype,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise NotFoundError(f"the snapshot has nothing for {_live.few(sorted(report['missing_keys']))}")
    if misshapen := sorted(item if isinstance(item, str) else item[0] for item in report["mismatched_keys"]):
        raise ValueError(f"cannot swap {_live.few(misshapen)}: the snapshot has another shape")
    return dict(fresh.state_dict()), list(report["unexpected_keys"])


def _is_from_transformers(model: torch.nn.Module) -> bool:
    modeling = sys.modules.get("transformers.modeling_utils")
    return modeling is not None and isinstance(model, modeling.PreTrainedModel)


def _borrow(part: Part) -> torch.Tensor:
    view, _, to = part
    return _torch.adopt(view.copy((), to) if to else view.copy_on_write())


def _rebind(changes: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """Keeps each parameter object, and so its ties, its hooks and an optimizer's references to it."""
    before = [(tensor, tensor.data) for tensor, _ in changes]
    try:
        for tensor, values in changes:
            with torch.inference_mode(tensor.is_inference()):  # Data of the other kind would leave it unusable.
                tensor.data = values.new_empty(0).set_(
                    values.untyped_storage(), values.storage_offset(), values.shape, values.stride()
                )
    except BaseException:
        for tensor, values in before:
            tensor.data = values
        raise


@torch.inference_mode(False)  # Or else the new tensors could never be trained.
def swap_weights(model: torch.nn.Module, snapshot: _core.Snapshot, prefix: str, cast: bool, strict: bool) -> None:
    _metadata.refuse_if_incomplete(snapshot, _metadata.reserved(snapshot))
    weights = _weights_of(model)
    groups = _live.tied_groups(weights)
    headers = _headers_of(snapshot, prefix, weights)
    unused = [name for name in headers if name not in weights]
    lacks_some = any(headers.keys().isdisjoint(group) for group in groups)
    converted: dict[str, torch.Tensor] = {}
    if _is_from_transformers(model) and unused and (lacks_some or _surplus(model, unused)):
        converted, unused = _as_transformers_loads(model, headers, weights, cast)
        headers = {name: _torch.wrap(name, tensor) for name, tensor in converted.items()}

    pairs = _live.match(groups, headers.get, functools.partial(_fit, cast=cast))
    if strict and (surplus := _surplus(model, unused)):
        raise ValueError(f"the model has no place for {_live.few(surplus)}; strict=False leaves such tensors out")
    in_place = [pair for pair in pairs if not weights[pair.name].is_cpu]
    _live.check_writable(in_place)
    _live.verify(pairs)

    changes = []
    for group, (name, _, part) in zip(groups, pairs, strict=True):
        if weights[name].is_cpu:
            values = converted[name] if converted and not part.to else _borrow(part)
            changes += [(weights[alias], values) for alias in group]
    _live.write(in_place)
    _rebind(changes)
