"""The interface of the safetensors library, over a store's collection "main"."""

import json
import os
from collections.abc import Mapping
from typing import Any, Self

from tsrdb import _core, _metadata, _paths, _tensors
from tsrdb._device import Device, Part
from tsrdb._files import open_source
from tsrdb._frameworks import Framework, is_torch
from tsrdb._snapshot import StrPath
from tsrdb._state import save
from tsrdb._verification import Verify
from tsrdb._view import ranges_of

_FRAMEWORKS = {"pt": "torch", "pytorch": "torch", "np": "numpy", "flax": "jax"}
_DTYPE_NAMES = {"f8_e4m3fn": "F8_E4M3", "f4_e2m1": "F4"}  # The others are ours in upper case.


def dtype_name(dtype: str) -> str:
    return _DTYPE_NAMES.get(dtype, dtype.upper())


class Slice:
    """What safe_open.get_slice() gives. Integers and slices read and verify only that part of the tensor."""

    def __init__(self, view: _core.View, framework: Framework, source: _core.Snapshot | _core.Source) -> None:
        self._view, self._framework = view, framework
        self._file = source if isinstance(source, _core.Source) else None

    def get_shape(self) -> list[int]:
        return list(self._view.shape)

    def get_dtype(self) -> str:
        return dtype_name(self._view.dtype)

    def __getitem__(self, index: Any) -> Any:
        try:
            ranges = ranges_of(index, len(self._view.shape))
        except TypeError:  # Safetensors takes whatever torch does: None, lists, masks. Those need the whole tensor.
            return self[()][index]
        if uploader := self._framework.uploader:
            if self._file is None:
                return uploader.one(self._view, ranges)
            return self._file.guard(lambda: uploader.one(self._view, ranges, stored=False))
        if self._file is not None:
            return self._framework.adopt(self._file.guard(lambda: self._view.copy(ranges)))
        borrowable = all(step >= 0 for _, _, step in ranges)
        return self._framework.adopt(
            self._view.slice(ranges).copy_on_write() if borrowable else self._view.copy(ranges)
        )


class safe_open:
    """Opens a store as safetensors.safe_open opens a file. As there, every tensor may be written to.

    So that old files go on working, it opens those too, in any format that tsrdb imports, and copies their tensors.
    """

    def __init__(
        self, filename: StrPath, framework: str, device: Device = "cpu", *, backend: str = "mmap", verify: Verify = True
    ) -> None:
        name = _FRAMEWORKS.get(framework, framework)
        default = name == "jax" and device == "cpu"  # Safetensors leaves the choice to JAX.
        self._framework = Framework(name, None if default else device, writable=True)
        self._verify = verify
        self._opened: _core.Snapshot | _core.Source | None
        if os.path.isfile(filename) and not _paths.is_pack(filename):
            self._opened = open_source(filename)
        else:
            self._opened = _core.Store(os.fsencode(filename)).snapshot("main", verify)
            _metadata.refuse_if_incomplete(self._opened, _metadata.reserved(self._opened))

    @property
    def _source(self) -> _core.Snapshot | _core.Source:
        if self._opened is None:
            raise ValueError("the file is closed")
        return self._opened

    def keys(self) -> list[str]:
        return self._source.names()

    def offset_keys(self) -> list[str]:
        return self.keys()

    def metadata(self) -> dict[str, str] | None:
        values = _metadata.public(self._source.metadata())
        text = {key: item if isinstance(item, str) else json.dumps(item, default=repr) for key, item in values.items()}
        return text or None

    def get_tensor(self, name: str) -> Any:
        source = self._source
        if isinstance(source, _core.Snapshot):
            return self._framework.borrow(source.find(name))
        return source.guard(lambda: self._copies([name]))[name]

    def _copies(self, names: list[str]) -> dict[str, Any]:
        """Of a file's tensors."""
        uploader = self._framework.uploader
        if uploader is None:
            return {name: self._framework.adopt(self._source.find(name).copy(())) for name in names}
        parts = [Part(self._source.find(name)) for name in names]
        return dict(zip(names, uploader.many(parts, stored=False), strict=True))

    def get_tensors(self) -> dict[str, Any]:
        source = self._source
        if isinstance(source, _core.Source):
            return dict(source.guard(lambda: self._copies(source.names())))
        if self._verify and not self._framework.uploads:
            source.verify(None)
        return self._framework.borrow_all(source.headers())

    def get_slice(self, name: str) -> Slice:
        return Slice(self._source.find(name), self._framework, self._source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened = None
        self._framework.forget_ties()


def check_tensors(tensors: Mapping[str, Any]) -> None:
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not _tensors.is_tensor(tensor):
            raise TypeError(f"expected names and tensors, found {name!r}: {type(tensor).__name__}; see tsrdb.save()")
        if reason := _tensors.why_unsupported(tensor):
            raise TypeError(f"cannot save {name!r}: {reason}")


def save_file(tensors: Mapping[str, Any], filename: StrPath, metadata: Mapping[str, str] | None) -> None:
    flat = dict(tensors)
    if not _tensors.are_plain_arrays(flat):
        check_tensors(flat)
        for name, tensor in flat.items():
            if is_torch(tensor) and vars(tensor):
                flat[name] = tensor.detach()  # As in safetensors, its attributes stay behind.
    save(filename, flat, metadata=metadata)
