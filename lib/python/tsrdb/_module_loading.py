"""Loads a file's tensors into a torch module, which may have several names for one of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch


def _by_storage(state: Mapping[str, Any]) -> Iterator[dict[str, torch.Tensor]]:
    """The groups of several tensors in one storage."""
    groups: defaultdict[Hashable, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, tensor in sorted(state.items()):
        if isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided and tensor.numel() and tensor.data_ptr():
            groups[tensor.device, tensor.untyped_storage().data_ptr()][name] = tensor
    return (group for group in groups.values() if len(group) > 1)


def _span(tensor: torch.Tensor) -> range:
    """The addresses from its first byte to its last."""
    values = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + values * tensor.element_size())


def _covers(outer: torch.Tensor, inner: torch.Tensor) -> bool:
    """Whether writing to `outer` writes all of `inner`."""
    whole, part = _span(outer), _span(inner)
    if len(whole) == outer.nbytes:  # It has no gaps.
        return whole.start <= part.start and part.stop <= whole.stop
    return (whole, outer.shape, outer.stride()) == (part, inner.shape, inner.stride())


def _holds(tensor: torch.Tensor, values: torch.Tensor) -> bool:
    """By bytes, so that a NaN equals itself."""
    found, expected = (item.contiguous().reshape(-1).view(torch.uint8) for item in (tensor, values.to(tensor)))
    return torch.equal(found, expected)


def load(model: torch.nn.Module, tensors: Mapping[str, torch.Tensor], strict: bool) -> tuple[set[str], list[str]]:
    result = model.load_state_dict(tensors, strict=False)
    missing, unexpected = set(result.missing_keys), list(result.unexpected_keys)
    for group in _by_storage(model.state_dict()):
        loaded = [name for name in group if name in tensors]
        missing -= {name for name in missing & group.keys() if any(_covers(group[by], group[name]) for by in loaded)}
        if len(loaded) > 1:  # One may have overwritten another, if the file is of a model that did not tie them.
            unexpected += [name for name in loaded if not _holds(group[name], tensors[name])]
    if strict and (missing or unexpected):
        lines = [
            f"\n    {kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in sorted(names))
            for kind, names in (("Missing", missing), ("Unexpected", unexpected))
            if names
        ]
        raise RuntimeError(f"Error(s) in loading state_dict for {type(model).__name__}:{''.join(lines)}")
    return missing, unexpected
