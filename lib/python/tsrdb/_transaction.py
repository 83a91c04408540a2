"""Transactions, for changing single tensors."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from tsrdb import _core, _metadata, _side_files, _tensors, _writing
from tsrdb._snapshot import StrPath


class Transaction:
    """Changes that are committed together or not at all. Made by tsrdb.transaction(), for one thread at a time.

    Each method works on the transaction's collection, unless it is given another.
    """

    def __init__(self, native: _core.Txn, collection: str) -> None:
        self._native = native
        self._collection = collection
        self.generation: int | None = None
        """The store's new generation, once committed."""

    def _target(self, collection: str | None) -> str:
        return self._collection if collection is None else collection

    def put(
        self, name: str, tensor: Any, *, metadata: Mapping[str, object] | None = None, collection: str | None = None
    ) -> None:
        """Stores a NumPy or JAX array, a torch tensor or a View, in place of any tensor of that name."""
        values = _metadata.encode_all(metadata)
        if not _tensors.is_tensor(tensor):
            raise TypeError(f"cannot put {name!r}: {type(tensor).__name__} is not a tensor")
        reason = _tensors.why_unsupported(tensor)
        if reason:
            raise TypeError(f"cannot put {name!r}: {reason}")
        self._native.put_all(self._target(collection), [(name, tensor)], _tensors.convert)
        _metadata.write(self._native, self._target(collection), name, values)

    def remove(self, name: str, *, collection: str | None = None) -> None:
        """Raises NotFoundError if there is no such tensor."""
        self._native.remove(self._target(collection), name)

    def put_file(self, path: StrPath, contents: Any, *, collection: str | None = None) -> None:
        """Stores bytes, or any other buffer, as a side file, in place of any at that relative path."""
        name = _side_files.as_path(path)
        self._native.put_file(self._target(collection), name, _side_files.as_bytes(path, contents))
        if name in _side_files.ALSO_IN_METADATA:
            self._native.set_meta(self._target(collection), None, name)

    def remove_file(self, path: StrPath, *, collection: str | None = None) -> None:
        """Raises NotFoundError if there is no such side file."""
        self._native.remove_file(self._target(collection), _side_files.as_path(path))

    def tie(self, name: str, target: str, *, collection: str | None = None) -> None:
        """Makes `name` a second name of `target`, so that the two load as one tensor."""
        self._native.tie(self._target(collection), name, target)

    def set_metadata(
        self, key: str, value: object, *, tensor: str | None = None, collection: str | None = None
    ) -> None:
        """Sets a key of the collection, or of one of its tensors. None removes the key."""
        encoded = None if value is None else _metadata.encode(key, value)
        self._native.set_meta(self._target(collection), tensor, _metadata.check_key(key), *(encoded or ()))
        if encoded and tensor is None:
            _side_files.follow_metadata(self._native, self._target(collection), {key: encoded})


@contextmanager
def transaction(path: StrPath, collection: str = "main", *, expect: int | None = None) -> Iterator[Transaction]:
    """Commits when the `with` block ends, or discards everything if it raises. Creates the store if need be.

    With `expect`, the commit raises ConflictError unless the collection is still at that generation (0 for absent).
    """
    if expect is not None and not 0 <= expect < 2**64:
        raise ValueError(f"expect must be a generation, or 0, found {expect}")
    with closing(_writing.begin(path, None)) as native:
        if expect is not None:
            native.expect(collection, expect)
        txn = Transaction(native, collection)
        yield txn
        txn.generation = native.commit()
