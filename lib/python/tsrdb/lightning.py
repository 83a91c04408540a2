"""Lightning's checkpoints, in a store.

ModelCheckpoint lists, tests and links real paths, so each checkpoint has a small file at its path, the pointer, that
names its collection. Each save makes a new collection and then replaces the pointer, so a kill at any moment leaves a
whole checkpoint, and one that was renamed is never overwritten.
"""

import io
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch

try:
    from lightning.fabric.plugins import CheckpointIO as _Interface
    from lightning.fabric.plugins import TorchCheckpointIO
except ImportError:
    from lightning_fabric.plugins import CheckpointIO as _Interface  # type: ignore[assignment]
    from lightning_fabric.plugins import TorchCheckpointIO  # type: ignore[assignment]

from tsrdb import _paths
from tsrdb._errors import FormatError, NotFoundError
from tsrdb._snapshot import StrPath
from tsrdb._state import load, take_apart
from tsrdb._store import drop

__all__ = ["CheckpointIO", "load_from_checkpoint", "locate"]

_DEFAULT_STORE = "checkpoints.tsr"
_OPENING = b'{"tsrdb": '

Module = TypeVar("Module")

# ---- Pointers ----


def locate(path: StrPath) -> tuple[str, str] | None:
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


def _write_pointer(file: Path, store: Path, collection: str) -> None:
    """The store's path is relative, so that the two can be moved together."""
    draft = file.with_name(f".tsrdb-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("x") as stream:
            print(json.dumps({"tsrdb": os.path.relpath(store, file.parent), "collection": collection}), file=stream)
            stream.flush()
            os.fsync(stream)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _owned_by(file: Path) -> tuple[str, str] | None:
    """What goes when the file does. A link or a copy owns nothing."""
    with suppress(FileNotFoundError, IsADirectoryError, FormatError):
        place = None if file.is_symlink() else locate(file)
        if place and place[1].rpartition("@")[0] == file.name:
            return place
    return None


def _real_folder(path: StrPath) -> Path:
    """The same file, with the links among its folders resolved, so that ".." leads where it seems to."""
    file = Path(_paths.absolute(path))
    return file.parent.resolve() / file.name


# ---- The plug-in ----


class CheckpointIO(_Interface):
    """For Trainer(plugins=) and Fabric(plugins=). Ordinary checkpoint files still load.

    `path` is the store; by default, checkpoints.tsr beside each checkpoint. `like` is a template of a checkpoint, as
    for tsrdb.load(), and `collect_on_network` is as for tsrdb.drop().
    """

    def __init__(self, path: StrPath | None = None, *, like: Any = None, collect_on_network: bool = False) -> None:
        self._store = None if path is None else Path(_paths.absolute(path)).resolve()
        self._like = like
        self._collect_on_network = collect_on_network
        if "lightning_fabric" in sys.modules:  # The package pytorch_lightning has its own copy of the interface.
            sys.modules["lightning_fabric"].plugins.CheckpointIO.register(CheckpointIO)

    def save_checkpoint(self, checkpoint: dict[str, Any], path: StrPath, storage_options: Any = None) -> None:
        if storage_options is not None:
            raise TypeError("tsrdb's CheckpointIO takes no storage_options")
        file = _real_folder(path)
        try:
            contents = take_apart(checkpoint, None)
        except TypeError as error:
            if "hyper_parameters" in str(error):
                error.add_note("save_hyperparameters(ignore=...) leaves an argument out of the checkpoint")
            raise
        store, collection = self._store or file.with_name(_DEFAULT_STORE), f"{file.name}@{os.urandom(4).hex()}"
        replaced = _owned_by(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        contents.commit(store, collection, None, self._collect_on_network)
        _write_pointer(file, store, collection)
        self._release(file, replaced)

    def load_checkpoint(
        self, path: StrPath, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """Tensors are verified, and borrowed on the CPU unless `map_location` is a device. No pickle is read."""
        place = locate(path)
        if place is None:
            options: dict[str, Any] = {"map_location": map_location, "weights_only": weights_only}
            given = {name: value for name, value in options.items() if value is not None}
            return TorchCheckpointIO().load_checkpoint(Path(path), **given)
        if not isinstance(map_location, str | int | torch.device | None):
            raise TypeError(f"map_location must be a device, found {type(map_location).__name__}")
        try:
            checkpoint: dict[str, Any] = load(*place, "torch", like=self._like, device=map_location)
        except NotFoundError as error:
            raise NotFoundError(f"{path} only points to its checkpoint, which is gone: {error}") from None
        return checkpoint

    def remove_checkpoint(self, path: StrPath) -> None:
        file = _real_folder(path)
        removed = _owned_by(file)
        file.unlink(missing_ok=True)
        self._release(file, removed)

    def _release(self, file: Path, place: tuple[str, str] | None) -> None:
        """Drops a collection, once a power loss can no longer bring its pointer back."""
        with suppress(NotFoundError, FileNotFoundError):
            _sync_directory(file.parent)
            if place:
                drop(*place, collect_on_network=self._collect_on_network)


def load_from_checkpoint(cls: type[Module], path: StrPath, *, like: Any = None, **options: Any) -> Module:
    """In place of cls.load_from_checkpoint(path, **options), which never asks a plug-in."""
    source: Any = path
    if locate(path) is not None:
        checkpoint = CheckpointIO(like=like).load_checkpoint(path)
        checkpoint.pop("optimizer_states", None)
        source = io.BytesIO()
        torch.save(checkpoint, source)
        source.seek(0)
        options["weights_only"] = False  # This pickle was made just now, of values that hold no code.
    module: Module = cls.load_from_checkpoint(source, **options)  # type: ignore[attr-defined]
    return module
