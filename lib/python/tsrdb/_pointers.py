"""Small files that each stand for a collection, for a framework that lists, tests and links real paths.

A collection that may be about to lose its pointer, or may never get one, is first named by a hidden pointer, a note.
Each change ends by dropping what only notes point to, and so also clears up after a process that was killed.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tsrdb import _paths
from tsrdb._errors import FormatError, NotFoundError
from tsrdb._snapshot import StrPath
from tsrdb._store import drop

Place = tuple[str, str]

_OPENING = b'{"tsrdb": '
_NOTE = ".tsrdb-{}.pointer"


def locate(path: StrPath) -> Place | None:
    """The store and the collection of the checkpoint at `path`. None if that is an ordinary checkpoint file."""
    file = Path(_paths.local(path)).resolve()
    with file.open("rb") as stream:
        if stream.read(len(_OPENING)) != _OPENING:
            return None
    try:
        pointer = json.loads(file.read_bytes())
        return os.path.normpath(file.parent / pointer["tsrdb"]), pointer["collection"]
    except (ValueError, LookupError, TypeError) as error:
        raise FormatError(f"{path} should name a store and a collection, but is damaged: {error!r}") from None


def _place_of(file: Path) -> Place | None:
    """None for a link, and for all else that is no sound pointer."""
    with suppress(FileNotFoundError, PermissionError, FormatError):
        return locate(file) if file.is_file() and not file.is_symlink() else None
    return None


def _write_note(folder: Path, store: StrPath, collection: str) -> Path:
    """The store's path is relative, so that the two can be moved together."""
    note = folder / _NOTE.format(os.urandom(8).hex())
    with note.open("x") as stream:
        print(json.dumps({"tsrdb": os.path.relpath(store, folder), "collection": collection}), file=stream)
        stream.flush()
        os.fsync(stream)
    return note


def _saved_for(place: Place) -> str:
    """The name of the pointer, after which a collection is named. Empty for one that was not saved here."""
    return place[1].rpartition("@")[0]


def _give_up(file: Path) -> None:
    """Under any name but its first, a pointer owns nothing."""
    place = _place_of(file)
    if place and _saved_for(place) == file.name:
        _write_note(file.parent, *place)


def _settle_notes(folder: Path, collect_on_network: bool) -> None:
    notes = set(folder.glob(_NOTE.format("*")))
    in_use = {_place_of(file) for file in folder.iterdir() if file not in notes} if notes else set()
    for note in notes:
        place = _place_of(note)
        if place and _saved_for(place) and place not in in_use:
            with suppress(NotFoundError):
                drop(*place, collect_on_network=collect_on_network)
        note.unlink()


@contextmanager
def _changing(folder: Path, collect_on_network: bool) -> Iterator[None]:
    """Several may change a folder at once. The last to finish settles the notes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
        os.fsync(descriptor)  # A power loss must not bring back a pointer whose collection is gone.
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _settle_notes(folder, collect_on_network)
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A worker that was forked meanwhile has the descriptor too.
        os.close(descriptor)


def replace(file: Path, store: Path, commit: Callable[[str], object], collect_on_network: bool) -> None:
    """Calls commit() with the name for a new collection, and then makes `file` point to that."""
    collection = f"{file.name}@{os.urandom(4).hex()}"
    file.parent.mkdir(parents=True, exist_ok=True)
    with _changing(file.parent, collect_on_network):
        note = _write_note(file.parent, store, collection)
        commit(collection)
        _give_up(file)
        note.replace(file)


def remove(file: Path, collect_on_network: bool) -> None:
    with suppress(FileNotFoundError), _changing(file.parent, collect_on_network):
        _give_up(file)
        file.unlink()
