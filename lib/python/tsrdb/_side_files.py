"""Side files: all that a model has besides its weights, such as its configuration and tokenizer."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tsrdb import _core, _metadata
from tsrdb._errors import CorruptionError, NotFoundError
from tsrdb._progress import log_remarks

Files = Mapping[Any, Any]
"""From relative paths, as str or os.PathLike, to bytes or any other buffer."""

ALSO_IN_METADATA = ("config.json", "generation_config.json")
"""Release 0.1 keeps these as metadata, where programs written for it still change them."""


class SideFiles(Mapping[str, memoryview]):
    """Maps relative paths, in byte order, to read-only bytes that are borrowed and verified on access."""

    def __init__(self, native: _core.Snapshot) -> None:
        self._native = native
        self._paths = dict.fromkeys(native.file_paths())

    def __getitem__(self, path: str) -> memoryview:
        return self._native.file(path).data

    def __contains__(self, path: object) -> bool:
        return path in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)

    def __repr__(self) -> str:
        return f"<tsrdb.SideFiles {list(self._paths)}>"


def as_bytes(path: object, contents: Any) -> memoryview:
    try:
        view = memoryview(contents)
    except TypeError:
        raise TypeError(f"side file {path!r} must be bytes, found {type(contents).__name__}") from None
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def as_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the path of a side file must be a str, found {type(path).__name__}")
    return os.fsdecode(path)


def checked(files: Files) -> dict[str, memoryview]:
    if not isinstance(files, Mapping):
        raise TypeError(f"files must map relative paths to bytes, found {type(files).__name__}")
    contents = {as_path(path): as_bytes(path, data) for path, data in files.items()}
    for path in contents:
        folder = path
        while folder := folder.rpartition("/")[0]:
            if folder in contents:
                raise ValueError(f"{folder!r} cannot be both a side file and the folder of {path!r}")
    return contents


def keep(txn: _core.Txn, collection: str) -> None:
    """Gives a collection that has been cleared the side files that it had."""
    try:
        txn.keep_files(collection, collection)
    except CorruptionError as error:
        raise CorruptionError(f"cannot keep the side files: {error}; repair the store, or pass files=") from None


def inherit(txn: _core.Txn, collection: str, ancestors: Iterable[str]) -> None:
    """Takes those of the first ancestor that has none damaged. Damage to an old checkpoint must not cost a new one."""
    for ancestor in ancestors:
        try:
            txn.keep_files(collection, ancestor)
        except CorruptionError as error:
            log_remarks([f"{collection!r} cannot have the side files of {ancestor!r}: {error}"])
        else:
            return


def text_of(entry: _metadata.Entry) -> bytes:
    """The file that a key of ALSO_IN_METADATA stands for."""
    value = _metadata.decode(entry)
    return value if isinstance(value, bytes) else (value if isinstance(value, str) else json.dumps(value)).encode()


def follow_metadata(txn: _core.Txn, collection: str, metadata: Mapping[str, _metadata.Value]) -> None:
    """Brings the side files that a collection has up to date with new values of their keys."""
    for path in metadata.keys() & ALSO_IN_METADATA:
        with suppress(NotFoundError):
            txn.remove_file(collection, path)
            txn.put_file(collection, path, memoryview(text_of((path, *metadata[path]))))
