"""The caller's tensors, whatever their framework: checking them, finding ties among them, and putting them."""

import functools
import importlib
import sys
from collections import Counter
from collections.abc import Hashable, Mapping
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsrdb import _core
from tsrdb._dtypes import FROM_NUMPY
from tsrdb._view import View


def is_torch(value: object) -> bool:
    """Never imports torch: where it is not loaded, there are no torch tensors."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache  # An import statement for each tensor would cost more than wrapping it does.
def _torch() -> Any:
    return importlib.import_module("tsrdb._torch")


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray | View) or is_torch(value)


def why_unsupported(tensor: Any) -> str | None:
    if isinstance(tensor, View):
        return None
    if not isinstance(tensor, np.ndarray):
        reason: str | None = _torch().why_unsupported(tensor)
        return reason
    if type(tensor) is not np.ndarray and not isinstance(tensor, np.memmap | np.matrix):
        return f"a {type(tensor).__name__} may hold more than its values; np.asarray() gives those alone"
    if FROM_NUMPY[tensor.dtype if tensor.dtype.isnative else tensor.dtype.newbyteorder("=")] is None:
        return f"a store has no dtype for NumPy's {tensor.dtype}"
    return None


def are_plain_arrays(state: Any) -> bool:
    """Whether this is a dict of names to arrays that need no further checks. Runs no Python code per array."""
    return (
        type(state) is dict
        and set(map(type, state)) <= {str}
        and set(map(type, state.values())) <= {np.ndarray}
        and all(FROM_NUMPY[dtype] for dtype in set(map(attrgetter("dtype"), state.values())))
    )


def _lender(array: NDArray[Any]) -> _core.View | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _core.View) else None


def _address(tensor: Any) -> int:
    if isinstance(tensor, np.ndarray):
        return _core.address(tensor)
    return _core.address(tensor.numpy()) if isinstance(tensor, View) else int(tensor.data_ptr())


def _identity(tensor: Any) -> Hashable:
    if isinstance(tensor, View):
        return _identity(tensor.numpy())
    if not isinstance(tensor, np.ndarray):
        identity: Hashable = _torch().identity(tensor)
        return identity
    # A store keeps equal payloads once, so borrowed arrays may share an address without being tied.
    lender = _lender(tensor)
    return (tensor.dtype, tensor.shape, tensor.strides, lender and (lender.tie_group or lender))


def find_ties(tensors: Mapping[str, Any]) -> dict[str, str]:
    """Maps each name that is an earlier tensor over again to that tensor's name."""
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


def convert(name: str, tensor: Any) -> _core.View | NDArray[Any]:
    """The form in which the extension takes a tensor. Any copy is made only now, one tensor at a time."""
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor, tensor.dtype.newbyteorder("="))
    if isinstance(tensor, View):
        return tensor._borrow()
    view: _core.View = _torch().wrap(name, tensor)
    return view


def payload_size(tensor: Any) -> int:
    return int((tensor.numpy() if isinstance(tensor, View) else tensor).nbytes)


def detached_copy(tensor: Any) -> Any:
    """The tensor's present values, on the CPU, safe from whatever is done to it next."""
    if isinstance(tensor, View):
        return tensor
    if isinstance(tensor, np.ndarray):
        lender = _lender(tensor)
        return tensor if lender and not lender.writable else np.array(tensor)
    return _torch().copy_to_cpu(tensor)
