"""Snapshots: one collection at one generation, as a flat mapping."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from tsrdb import _core, _live, _metadata
from tsrdb._device import Device
from tsrdb._errors import ConflictError, Error, NotFoundError
from tsrdb._frameworks import Framework, FrameworkName
from tsrdb._side_files import SideFiles
from tsrdb._verification import Verify
from tsrdb._view import View

StrPath = str | os.PathLike[str]


class _Unusable:
    """Takes the place of the native snapshot, so that lookups need not check for this case."""

    def __init__(self, kind: type[Exception], *args: object) -> None:
        self._kind, self._args = kind, args

    def __getattr__(self, _name: str) -> Any:
        raise self._kind(*self._args)


class Snapshot(Mapping[str, Any]):
    """Maps names, in byte order, to tensors that are borrowed and verified on access. Made by tsrdb.open().

    It never changes. Any number of threads may share it, a forked child may go on using it, and it can be pickled for a
    spawned one. Tensors and views stay valid after it closes.
    """

    def __init__(self, native: _core.Snapshot, path: str, framework: Framework, verify: Verify) -> None:
        self._native = native
        self._path = path
        self._framework = framework
        self._is_numpy = framework.name == "numpy"
        self._verify = verify
        self._collection, self._generation, _, self._length, _ = native.info()

    def __getitem__(self, name: str) -> Any:
        if self._is_numpy:
            return self._native.array(name)
        return self._framework.borrow(self._native.find(name))

    def __contains__(self, name: object) -> bool:
        return self._header(name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.names())

    def __len__(self) -> int:
        return self._length

    # Mapping's comparison would read every tensor, only to fail on comparing two arrays.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return (
            f"<tsrdb.Snapshot {self._path!r} {self._collection!r}, generation {self._generation}, {len(self)} tensors>"
        )

    def get_many(self, names: Iterable[str]) -> list[Any]:
        """`[snapshot[name] for name in names]`, but faster: the lookups overlap, and other threads run meanwhile."""
        if isinstance(names, str | bytes):
            raise TypeError(f"get_many takes several names, found the single {names!r}")
        if self._is_numpy:
            return self._native.get_many(tuple(names), True)
        if self._framework.uploads:
            views = [self._native.find(name) for name in names]
            self._framework.prepare(views)
        else:
            views = self._native.get_many(tuple(names), False)
        return list(map(self._framework.borrow, views))

    def names(self, prefix: str = "") -> list[str]:
        """The names that start with `prefix`, in byte order. No others are visited."""
        return self._native.names(prefix)

    def view(self, name: str) -> View:
        """A tensor's header, from which to slice, dequantize or lend it. Reads no values."""
        return View(self._native.find(name), self._framework)

    def load_into(self, tensors: Mapping[str, Any]) -> None:
        """Fills existing arrays or tensors, on any device, with the stored ones of their names.

        Nothing is written if one is missing (NotFoundError), damaged (CorruptionError), read-only, or of another shape
        or dtype (ValueError). Of a tensor that appears under several names, one stored name is enough.
        """
        _live.load_into(tensors, self._header)

    def compare(self, tensors: Mapping[str, Any]) -> list[str]:
        """The sorted names of the given arrays or tensors whose bits, dtype or shape are not the stored ones.

        Each is hashed where it lies, and no stored values are read. Raises NotFoundError as load_into() does.
        """
        return _live.compare(tensors, self._header)

    def _header(self, name: object) -> _core.View | None:
        try:
            return self._native.find(name)
        except NotFoundError:
            return None

    @property
    def collection(self) -> str:
        return self._collection

    @property
    def generation(self) -> int:
        """That of the last commit that changed the collection."""
        return self._generation

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the collection's metadata, without the keys that start with "tsrdb."."""
        return _metadata.public(self._native.metadata())

    @property
    def files(self) -> SideFiles:
        """The side files, such as a configuration and a tokenizer. The mapping outlives the snapshot."""
        return SideFiles(self._native)

    def changed(self) -> bool:
        """Whether the collection has been changed, healed or dropped since, or a link in its path leads elsewhere.

        Cheap enough to ask on every request.
        """
        return self._native.changed()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for such a change, for at most `timeout` seconds. Returns whether there is one."""
        forever = timeout is None or timeout > 1e12
        return self._native.wait(-1 if forever else max(0, math.ceil((timeout or 0) * 1000)))

    def refresh(self) -> "Snapshot":
        """A new snapshot of the latest generation. This one stays open; what they share is not verified again."""
        framework = Framework(self._framework.name, self._framework.device)
        return Snapshot(self._native.refresh(), self._path, framework, self._verify)

    def close(self) -> None:
        self._disable(ValueError, "the snapshot is closed")

    def _disable(self, kind: type[Exception], *args: object) -> None:
        self._native = _Unusable(kind, *args)  # type: ignore[assignment]
        self._framework.forget_ties()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        token = self._native.token()  # Raises if closed.
        return {**vars(self), "_native": token, "_framework": (self._framework.name, self._framework.device)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A failure waits for the first use: raised here, it would kill a worker before it could report anything."""
        vars(self).update(state, _framework=Framework(*state["_framework"]))
        try:
            sent = state["_native"]
            self._native = _core.snapshot_from_token(sent) if isinstance(sent, bytes) else self._reopen_latest(sent)
        except (Error, OSError) as error:
            kind = ConflictError if isinstance(error, NotFoundError) else type(error)  # NotFoundError is a KeyError.
            self._disable(kind, f"cannot reopen the snapshot of {self._collection!r} in {self._path}: {error}")

    def _reopen_latest(self, store_id: int) -> _core.Snapshot:
        """For pickles of release 0.1, which have only the store's id."""
        native = _core.Store(os.fsencode(self._path)).snapshot(self._collection, self._verify)
        if native.store_id() != store_id:
            raise ConflictError("another store has taken its place")
        if native.info()[1] != self._generation:
            raise ConflictError(f"expected generation {self._generation}, found {native.info()[1]}")
        return native


def open(
    path: StrPath,
    collection: str = "main",
    framework: FrameworkName = "numpy",
    verify: Verify = True,
    *,
    device: Device = None,
) -> Snapshot:
    """Opens the latest generation of a collection. No tensor is read until it is asked for."""
    borrower = Framework(framework, device)
    store = _core.Store(os.fsencode(path))
    return Snapshot(store.snapshot(collection, verify), os.path.abspath(os.fsdecode(path)), borrower, verify)
