"""The caller's tensors, whatever their framework: checking them, finding ties among them, and putting them."""

from collections import Counter
from collections.abc import Hashable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsrdb import _core
from tsrdb._dtypes import FROM_NUMPY
from tsrdb._frameworks import adapter_for, is_jax, is_torch
from tsrdb._view import View


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | View) or is_torch(value) or is_jax(value)


def why_unsupported(tensor: Any) -> str | None:
    return None if isinstance(tensor, View) else adapter_for(tensor).why_unsupported(tensor)


def are_plain_arrays(state: Any) -> bool:
    """Whether this is a dict of names to arrays that need no further checks. Runs no Python code per array."""
    return (
        type(state) is dict
        and set(map(type, state)) <= {str}
        and set(map(type, state.values())) <= {np.ndarray}
        and all(FROM_NUMPY[dtype] for dtype in set(map(attrgetter("dtype"), state.values())))
    )


def _address(tensor: Any) -> int:
    return _address(tensor.numpy()) if isinstance(tensor, View) else adapter_for(tensor).address(tensor)


def _identity(tensor: Any) -> Hashable:
    return _identity(tensor.numpy()) if isinstance(tensor, View) else adapter_for(tensor).identity(tensor)


def find_ties(tensors: Mapping[str, Any]) -> dict[str, str]:
    """For a tensor that appears under several names, maps each later name to the first."""
    only_arrays = set(map(type, tensors.values())) == {np.ndarray}
    addresses = list(map(_core.address if only_arrays else _address, tensors.values()))
    if len(set(addresses)) == len(addresses):
        return {}
    uses = Counter(addresses)
    first: dict[Hashable, str] = {}
    ties = {}
    for (name, tensor), address in zip(tensors.items(), addresses, strict=True):
        if uses[address] > 1 and 0 not in tensor.shape:
            target = first.setdefault((address, _identity(tensor)), name)
            if target != name:
                ties[name] = target
    return ties


def on_host(name: str, tensor: Any) -> _core.View | NDArray[Any]:
    return tensor._borrow() if isinstance(tensor, View) else adapter_for(tensor).wrap(name, tensor)


def convert(name: str, tensor: Any) -> "_core.Wrapped | NDArray[Any]":
    """The form in which the extension takes a tensor. Any copy is made only now, one tensor at a time."""
    if is_torch(tensor) and tensor.is_cuda:
        from tsrdb import _torch

        return _torch.wrap_in_place(name, tensor)
    return on_host(name, tensor)


def payload_size(tensor: Any) -> int:
    return int((tensor.numpy() if isinstance(tensor, View) else tensor).nbytes)


def detached_copy(tensor: Any) -> Any:
    return tensor if isinstance(tensor, View) else adapter_for(tensor).detached_copy(tensor)
