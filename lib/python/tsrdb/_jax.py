"""JAX arrays and pytrees, out of a store and into it. Importing this module imports JAX."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from tsrdb import _core
from tsrdb._device import Device
from tsrdb._dtypes import FROM_NUMPY

# ---- Out of a store ----


def placement(device: Any) -> Any:
    """Takes a jax.Device, a Sharding, None, or a device as torch names it: "cpu", "cuda:1" or 1."""
    if isinstance(device, int):
        return jax.local_devices()[device]
    if isinstance(device, str):
        platform, _, index = device.partition(":")
        return jax.local_devices(backend=platform)[int(index or 0)]
    return device


def _keeping(dtype: np.dtype[Any]) -> AbstractContextManager[Any]:
    """By default, JAX would cut 64-bit values to 32 bits in silence."""
    return nullcontext() if jax.dtypes.canonicalize_dtype(dtype) == dtype else jax.enable_x64(True)


def from_host(array: NDArray[Any], place: Any, weak: bool = False, key_impl: Any = None) -> jax.Array:
    """On the CPU, a plain array shares the memory of `array`."""
    with _keeping(array.dtype):
        value: Any = array
        if key_impl is not None:
            value = jax.random.wrap_key_data(jnp.asarray(array), impl=key_impl)
        elif weak:  # No public function casts to a weak type, but an update keeps one.
            value = jnp.zeros_like(jnp.asarray(array.dtype.type().item()), shape=array.shape).at[...].set(array)
        placed: jax.Array = jax.device_put(value, place)
    return placed


def adopter(device: Device) -> Callable[[_core.View], jax.Array]:
    place = placement(device)
    return lambda view: from_host(view.array(), place)


def is_leaf(template: object) -> bool:
    return isinstance(template, jax.Array | jax.ShapeDtypeStruct)


def sharding_of(template: Any) -> Any:
    """None for an array that is free to move to wherever it is used."""
    return template.sharding if getattr(template, "committed", True) else None


# ---- Into a store ----


def is_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))


def key_impl(key: Any) -> str:
    """The name of the generator, also if `key` is only a ShapeDtypeStruct."""
    names: list[Any] = []
    jax.eval_shape(lambda traced: names.append(jax.random.key_impl(traced)), key)
    if not isinstance(names[0], str):
        raise TypeError("a key of a custom generator must be saved as its jax.random.key_data()")
    return names[0]


def key_data(key: jax.Array) -> jax.Array:
    data: jax.Array = jax.random.key_data(key)
    return data


def why_unreadable(array: jax.Array) -> str | None:
    if isinstance(array, jax.core.Tracer):
        return "a traced array has no values; save outside jit"
    if array.is_deleted():
        return "the array has been deleted, as a donated one is"
    if not array.is_fully_addressable and not array.is_fully_replicated:
        return "other processes hold parts of the array; gather it first"
    return None


def why_unsupported(array: jax.Array) -> str | None:
    if not isinstance(array.dtype, np.dtype) or FROM_NUMPY[array.dtype] is None:
        return f"a store has no dtype for JAX's {array.dtype}"
    return why_unreadable(array)


def address(array: jax.Array) -> int:
    """A sharded array has no one address, and no array can be changed through another, so only one object is a tie."""
    return id(array)


def identity(array: jax.Array) -> Hashable:
    return jax.Array


def wrap(name: str, array: jax.Array) -> NDArray[Any]:
    return np.asarray(array)


def detached_copy(array: jax.Array) -> NDArray[Any]:
    """The array cannot change, but the next step may donate it."""
    return np.array(array)


# ---- Pytrees ----


def _one_level(value: Any) -> tuple[list[tuple[Any, Any]], Any]:
    seen: list[object] = []

    def is_child(node: object) -> bool:
        seen.append(node)
        return len(seen) > 1

    return jax.tree_util.tree_flatten_with_path(value, is_leaf=is_child)


def _spelling(key: Any) -> Any:
    return next((getattr(key, name) for name in ("name", "key", "idx") if hasattr(key, name)), str(key))


def children(value: Any) -> dict[Any, Any] | None:
    """By attribute, key or position. None for a leaf."""
    if jax.tree_util.all_leaves([value]):
        return None
    found = _one_level(value)[0]
    named = {_spelling(path[0]): child for path, child in found}
    return named if len(named) == len(found) else {index: child for index, (_, child) in enumerate(found)}


def with_children(template: Any, items: Iterable[Any]) -> Any:
    """The items are in the order of children(). All that is static is the template's."""
    return jax.tree_util.tree_unflatten(_one_level(template)[1], items)
