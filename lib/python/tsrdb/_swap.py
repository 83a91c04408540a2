"""Putting new weights into a live module. Importing this module imports torch."""

import functools
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable
from copy import deepcopy
from typing import Any

import torch

from tsrdb import _core, _live, _metadata, _torch
from tsrdb._device import Part
from tsrdb._errors import NotFoundError
from tsrdb._frameworks import Framework
from tsrdb._live import Live
from tsrdb._quantization import with_scales_joined
from tsrdb._stored_model import Parts, borrow, parts_of, subtree

Weights = dict[str, torch.Tensor]

_FLOATS = ("f64", "f32", "f16", "bf16")


def _weights_of(model: torch.nn.Module) -> Weights:
    """Its parameters and persistent buffers themselves, under every name that a checkpoint would give them."""
    own = {id(tensor) for tensor in (*model.parameters(), *model.buffers())}
    state = {name: item for name, item in model.state_dict(keep_vars=True).items() if not name.endswith("_extra_state")}
    if copies := [name for name, item in state.items() if id(item) not in own]:
        raise TypeError(f"cannot swap {_live.few(copies)}: not a parameter or a buffer; use load_state_dict()")
    return state


def _stored_parts(snapshot: _core.Snapshot, prefix: str, names: Collection[str]) -> Parts:
    """Weights whose scales are tensors of their own are joined, unless the model keeps such scales itself."""
    headers = {name: header for name, header in snapshot.headers().items() if name.startswith(prefix)}
    scales = [name.removeprefix(prefix) for name, header in headers.items() if header.holds_scales]
    if scales and not any(name in names for name in scales):
        headers = with_scales_joined(headers)
    return parts_of(headers, prefix)


def _on_host(parts: Parts) -> Weights:
    return dict(borrow(parts, Framework("torch", dequantize=True)))


def _loaded_dtype(header: _core.View) -> str:
    return "f32" if header.quantized else header.dtype


def _refuse_cast(what: str, stored: str, live: str) -> ValueError:
    return ValueError(f"cannot swap {what}: it is {live}, but the snapshot gives {stored}; cast=True converts it")


def _fit(name: str, tensor: Live, view: _core.View, *, cast: bool) -> Part:
    stored = _loaded_dtype(view)
    converts = view.quantized or (stored in _FLOATS and stored != tensor.dtype)
    if not (converts and tensor.dtype in _FLOATS and tensor.shape == view.shape):
        return _live.exactly(name, tensor, view)
    if stored != tensor.dtype and not cast:
        raise _refuse_cast(repr(name), stored, tensor.dtype)
    return Part(view, (), tensor.dtype)


def _unnumbered(name: str) -> tuple[str, ...]:
    return tuple("0" if part.isdigit() else part for part in name.split("."))


def _surplus(model: torch.nn.Module, names: Iterable[str]) -> list[str]:
    """Of stored names that the model lacks, those that tell of another architecture: a further layer's, or a bias.

    A checkpoint's optimizer, or its head for another task, lies outside the model's own modules.
    """
    layers = {_unnumbered(name) for name, _ in model.named_modules(remove_duplicate=False) if name}
    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    inside = (name for name in names if _unnumbered(name)[:-1] in layers)
    return sorted(name for name in inside if name not in buffers and not name.endswith("_extra_state"))


def _main_dtype(tensors: Iterable[tuple[str, tuple[int, ...]]]) -> str | None:
    """Given dtypes and shapes, the float dtype of the most values."""
    values: Counter[str] = Counter()
    for dtype, shape in tensors:
        values[dtype] += math.prod(shape)
    return max((dtype for dtype in _FLOATS if values[dtype]), key=values.__getitem__, default=None)


def _check_main_dtype(weights: Weights, parts: Parts) -> None:
    """transformers has its own rules for the odd tensor of another dtype, so only the bulk must agree."""
    headers = [header for name in parts.keys() & weights.keys() or parts for header in parts[name]]
    stored = _main_dtype((_loaded_dtype(header), header.shape) for header in headers)
    live = _main_dtype(map(_torch.stored_form, weights.values()))
    if stored and live and stored != live:
        raise _refuse_cast("the model", stored, live)


def _as_transformers_loads(model: Any, parts: Parts) -> tuple[Weights, list[str]]:
    """Many models rename or fuse a published checkpoint's tensors. Gives the result, and the names that were unused."""
    from tsrdb._model_classes import dtype_keyword

    fresh, report = type(model).from_pretrained(
        None,
        config=deepcopy(model.config),
        state_dict=_on_host(parts),
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **{dtype_keyword(): model.dtype},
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


def _match(
    model: torch.nn.Module, weights: Weights, groups: list[_live.Tied], parts: Parts, cast: bool, strict: bool
) -> tuple[list[_live.Pair], Weights]:
    """Gives a pair for each group, and the tensors behind those whose values had to be put together on the host."""
    unused = [name for name in parts if name not in weights]
    lacks_some = any(parts.keys().isdisjoint(group) for group in groups)
    if _is_from_transformers(model) and not cast:
        _check_main_dtype(weights, parts)
        cast = True
    if _is_from_transformers(model) and unused and (lacks_some or _surplus(model, unused)):
        made, unused = _as_transformers_loads(model, parts)
        headers = {}
    else:
        made = _on_host({name: shards for name, shards in parts.items() if shards[0].shard and name in weights})
        headers = {name: header for name, (header, *_) in parts.items()}
    headers |= {name: _torch.wrap(name, tensor) for name, tensor in made.items()}

    pairs = _live.match(groups, headers.get, functools.partial(_fit, cast=cast))
    if strict and (surplus := _surplus(model, unused)):
        raise ValueError(f"the model has no place for {_live.few(surplus)}; strict=False leaves such tensors out")
    return pairs, made


@torch.inference_mode(False)  # Or else the new tensors could never be trained.
def swap_weights(
    model: torch.nn.Module, snapshot: _core.Snapshot, prefix: str | None, cast: bool, strict: bool
) -> None:
    _metadata.refuse_if_incomplete(snapshot, _metadata.reserved(snapshot))
    weights = _weights_of(model)
    groups = _live.tied_groups(weights)
    pairs, made = _match(model, weights, groups, _stored_parts(snapshot, subtree(prefix), weights), cast, strict)
    in_place = [pair for pair in pairs if not weights[pair.name].is_cpu]
    _live.check_writable(in_place)
    _live.verify(pairs)

    changes = []
    for group, (name, _, part) in zip(groups, pairs, strict=True):
        if weights[name].is_cpu:
            values = made[name] if name in made and not part.to else _borrow(part)
            changes += [(weights[alias], values) for alias in group]
    _live.write(in_place)
    _rebind(changes)
