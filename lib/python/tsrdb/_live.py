"""Tensors that exist already, on any device: filling them from a snapshot, and comparing them with it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tsrdb import _core, _numpy, _tensors
from tsrdb._device import Link, Part, host
from tsrdb._dtypes import DTYPES, FROM_NUMPY, TO_NUMPY
from tsrdb._errors import NotFoundError
from tsrdb._frameworks import is_torch


class Live(Protocol):
    """A caller's tensor, whatever its framework."""

    dtype: str
    """The store's name for it."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    address: int
    nbytes: int
    identity: Hashable
    """Two tensors at one address are tied if this is equal too."""
    link: Link | None
    """None unless the values are packed, in memory that the library can reach."""

    def why_unwritable(self) -> str | None: ...

    def has_scales_of(self, view: _core.View) -> bool:
        """False if it carries scales, and they are not the view's."""

    def packed(self) -> Self:
        """A copy that has a link."""

    def blank(self) -> Self:
        """The same, with no values yet."""

    def assign(self, values: Self, /) -> None: ...

    def note_write(self) -> None:
        """Tells the framework that the memory has changed behind its back."""


class _LiveArray:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self._native = array.dtype.newbyteorder("=")
        self.dtype = str(FROM_NUMPY[self._native])
        self.shape: tuple[int, ...] = array.shape
        self.strides: tuple[int, ...] = array.strides
        self.address, self.nbytes, self.identity = _numpy.address(array), array.nbytes, _numpy.identity(array)
        self.link = host() if array.flags.c_contiguous and array.dtype.isnative else None

    def why_unwritable(self) -> str | None:
        return None if self._array.flags.writeable else "it is read-only"

    def has_scales_of(self, view: _core.View) -> bool:
        return True

    def packed(self) -> Self:
        return type(self)(np.array(self._array, self._native, order="C"))

    def blank(self) -> Self:
        return type(self)(np.empty(self.shape, self._native))

    def assign(self, values: Self, /) -> None:
        self._array[...] = values._array

    def note_write(self) -> None:
        pass


def live(name: str, tensor: Any) -> Live:
    if not _tensors.is_tensor(tensor):
        raise TypeError(f"cannot use {name!r}: {type(tensor).__name__} is not a tensor")
    if reason := _tensors.why_unsupported(tensor):
        raise TypeError(f"cannot use {name!r}: {reason}")
    if not is_torch(tensor):
        return _LiveArray(np.asarray(tensor))
    from tsrdb._live_torch import LiveTensor

    return LiveTensor(tensor)


class Pair(NamedTuple):
    """A live tensor, under one of its names, and the stored values that belong in it."""

    name: str
    tensor: Live
    part: Part


# ---- Matching ----


def _describe(dtype: str, shape: Iterable[int]) -> str:
    return f"{dtype} {list(shape)}"


def _fits(tensor: Live, view: _core.View) -> bool:
    """Whether it has the stored dtype and shape, or the integers that stand for them where a framework has none."""
    if (tensor.dtype, tensor.shape) == (view.dtype, view.shape):
        return True
    stand_in = TO_NUMPY[view.dtype] if view.dtype in DTYPES else None
    if stand_in is not None:
        return (tensor.dtype, tensor.shape) == (FROM_NUMPY[stand_in], view.shape)
    return tensor.dtype == "u8" and tensor.nbytes == view.nbytes and tensor.shape[:-1] in (view.shape[:-1], ())


def exactly(name: str, tensor: Live, view: _core.View) -> Part:
    if not _fits(tensor, view):
        stored, found = _describe(view.dtype, view.shape), _describe(tensor.dtype, tensor.shape)
        raise ValueError(f"cannot fill {name!r}: it is {found}, but the snapshot has {stored}")
    return Part(view)


def few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


Find = Callable[[str], _core.View | None]
Tied = dict[str, Live]  # One tensor, under each of its names.


def tied_groups(tensors: Mapping[str, Any]) -> list[Tied]:
    groups: dict[Hashable, Tied] = defaultdict(dict)
    for name, given in tensors.items():
        tensor = live(name, given)
        groups[(tensor.address, tensor.identity) if tensor.nbytes else id(given)][name] = tensor
    return list(groups.values())


def _stored(groups: Sequence[Tied], find: Find) -> list[dict[str, _core.View]]:
    """One name of each tensor is enough, since checkpoints often leave out the others."""
    found = [{name: view for name in group if (view := find(name))} for group in groups]
    if missing := [name for group, views in zip(groups, found, strict=True) if not views for name in group]:
        raise NotFoundError(f"the snapshot has no tensor {few(missing)}")
    return found


def match(groups: Sequence[Tied], find: Find, fit: Callable[[str, Live, _core.View], Part] = exactly) -> list[Pair]:
    """Checks names, shapes, dtypes and ties, and gives a pair for each group."""
    pairs = []
    for group, views in zip(groups, _stored(groups, find), strict=True):
        first, *others = (Pair(name, group[name], fit(name, group[name], view)) for name, view in views.items())
        for other in others:
            if not first.part.view.same_values(other.part.view):
                raise ValueError(f"{first.name!r} and {other.name!r} are one tensor, but differ in the snapshot")
        pairs.append(first)
    return pairs


def _by_link(pairs: Iterable[Pair]) -> dict[Link | None, list[Pair]]:
    groups: dict[Link | None, list[Pair]] = defaultdict(list)
    for pair in pairs:
        groups[pair.tensor.link].append(pair)
    return groups


def _places(pairs: Iterable[Pair]) -> tuple["_core.Place", ...]:
    return tuple((*part, tensor.address, tensor.nbytes) for _, tensor, part in pairs)


# ---- Comparing ----


def _differing(pairs: Iterable[Pair]) -> list[str]:
    names = []
    for link, group in _by_link(pairs).items():
        if link is None:  # One copy at a time.
            names += [name for name, tensor, part in group if _differing([Pair(name, tensor.packed(), part)])]
        else:
            answers = link.device.compare(_places(group), link.stream)
            names += [pair.name for pair, differs in zip(group, answers, strict=True) if differs]
    return names


def compare(tensors: Mapping[str, Any], find: Find) -> list[str]:
    groups = tied_groups(tensors)
    unlike, pairs = [], []
    for group, views in zip(groups, _stored(groups, find), strict=True):
        for name, tensor in group.items():
            view = views.get(name) or next(iter(views.values()))
            if _fits(tensor, view) and tensor.has_scales_of(view):
                pairs.append(Pair(name, tensor, Part(view)))
            else:
                unlike.append(name)
    return sorted(unlike + _differing(pairs))


# ---- Filling ----


def check_writable(pairs: Iterable[Pair]) -> None:
    for name, tensor, _ in pairs:
        repeats = any(size > 1 and step == 0 for size, step in zip(tensor.shape, tensor.strides, strict=True))
        reason = "its values share their memory" if repeats and tensor.nbytes else tensor.why_unwritable()
        if reason:
            raise ValueError(f"cannot fill {name!r}: {reason}")


def verify(pairs: Iterable[Pair]) -> None:
    """On the host, with all cores."""
    host().device.verify(_places(pairs))


def _span(tensor: Live) -> tuple[int, int]:
    reaches = [(size - 1) * step for size, step in zip(tensor.shape, tensor.strides, strict=True)]
    below, above = sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches)
    return tensor.address + below, tensor.address + above + max(1, tensor.nbytes // math.prod(tensor.shape))


def _overlapping(pairs: Iterable[Pair]) -> set[str]:
    """Those that may share some memory with another, as a matrix and its row do."""
    names: set[str] = set()
    reach, reacher = 0, ""
    for (begin, end), name in sorted((_span(tensor), name) for name, tensor, _ in pairs if tensor.nbytes):
        if begin < reach:
            names |= {name, reacher}
        reach, reacher = max((reach, reacher), (end, name))
    return names


def _overwrite(pairs: Iterable[Pair]) -> None:
    for link, group in _by_link(pairs).items():
        assert link
        link.device.overwrite(_places(group), link.stream)


def write(pairs: Sequence[Pair]) -> None:
    """Takes pairs that have been matched and verified."""
    overlapping = _overlapping(pairs)
    # The largest copy comes first, so that a device without room for it is left as it was.
    for name, tensor, part in sorted(pairs, key=lambda pair: -pair.tensor.nbytes):
        if tensor.link is None or name in overlapping:
            values = tensor.blank()
            _overwrite([Pair(name, values, part)])
            tensor.assign(values)
            del values
    direct = [pair for pair in pairs if pair.tensor.link and pair.name not in overlapping]
    for pair in direct:
        pair.tensor.note_write()
    _overwrite(direct)
    if spoilt := _differing(pair for pair in pairs if pair.name in overlapping):
        raise ValueError(f"{few(sorted(spoilt))} overlapped another tensor, whose stored values overwrote its own")


def load_into(tensors: Mapping[str, Any], find: Find) -> None:
    pairs = match(tied_groups(tensors), find)
    check_writable(pairs)
    verify(pairs)
    write(pairs)
