"""What every way of writing to a store shares."""

import os
import warnings

from tsrdb import _core
from tsrdb._progress import Callback

_warned: set[str] = set()


def warn_if_space_stays(store: _core.Store) -> None:
    """For work that leaves dead files. Warns once for each store, whatever the warning filters are."""
    path = store.path()
    if path not in _warned and not store.frees_space():
        _warned.add(path)
        warnings.warn(
            f"{path} is on a network or FUSE file system, where deleting a file would fault its readers on other "
            "hosts, so what is replaced or dropped keeps its space. While no other host reads the store, call "
            "tsrdb.gc(path, collect_on_network=True); if none ever does, give that option to CheckpointManager.",
            RuntimeWarning,
            stacklevel=1,
        )


def warn_before_changing(store: _core.Store, collection: str | None) -> None:
    """Changing a collection that exists, or any if None, leaves dead files."""
    if not store.frees_space() and any(collection in (None, name) for name, *_ in store.collections()):
        warn_if_space_stays(store)


def begin(
    path: str | bytes | os.PathLike[str],
    collection: str | None,
    progress: Callback | None = None,
    collect_on_network: bool = False,
) -> _core.Txn:
    """A transaction that changes `collection`, or any if None. A store that it creates stays only if it commits."""
    store = _core.Store(os.fsencode(path), True, collect_on_network)
    warn_before_changing(store, collection)
    return store.begin(progress)
