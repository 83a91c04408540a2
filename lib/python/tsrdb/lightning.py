"""Lightning's checkpoints, in a store.

ModelCheckpoint lists, tests and links real paths, so each checkpoint has a small file at its path, the pointer, that
names its collection. Each save makes a new collection and then replaces the pointer, so a kill at any moment leaves a
whole checkpoint, and one that was renamed is never overwritten.
"""

import io
import sys
from pathlib import Path
from typing import Any, TypeVar

import torch

try:
    from lightning.fabric.plugins import CheckpointIO as _Interface
    from lightning.fabric.plugins import TorchCheckpointIO
except ImportError:
    from lightning_fabric.plugins import CheckpointIO as _Interface  # type: ignore[assignment]
    from lightning_fabric.plugins import TorchCheckpointIO  # type: ignore[assignment]

from tsrdb import _hyperparameters, _paths, _pointers
from tsrdb._errors import NotFoundError
from tsrdb._pointers import locate
from tsrdb._snapshot import StrPath
from tsrdb._state import load, take_apart

__all__ = ["CheckpointIO", "load_from_checkpoint", "locate"]

_DEFAULT_STORE = "checkpoints.tsr"

Module = TypeVar("Module")


def _real_folder(path: StrPath) -> Path:
    """The same file, with the links among its folders resolved, so that ".." leads where it seems to."""
    file = Path(_paths.absolute(path))
    return file.parent.resolve() / file.name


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
        store = self._store or file.with_name(_DEFAULT_STORE)
        contents = take_apart(_hyperparameters.for_saving(checkpoint), None)

        def commit(collection: str) -> None:
            contents.commit(store, collection, None, self._collect_on_network)

        _pointers.replace(file, store, commit, self._collect_on_network)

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
        _hyperparameters.revive(checkpoint)
        return checkpoint

    def remove_checkpoint(self, path: StrPath) -> None:
        _pointers.remove(_real_folder(path), self._collect_on_network)


def load_from_checkpoint(cls: type[Module], path: StrPath, *, like: Any = None, **options: Any) -> Module:
    """In place of cls.load_from_checkpoint(path, **options), which never asks a plug-in.

    The options must include any hyperparameter that could not be saved, such as a function.
    """
    source: Any = path
    if locate(path) is not None:
        checkpoint = CheckpointIO(like=like).load_checkpoint(path)
        _hyperparameters.require_unsaved(checkpoint, cls, options)
        checkpoint.pop("optimizer_states", None)
        source = io.BytesIO()
        torch.save(checkpoint, source)
        source.seek(0)
        options["weights_only"] = False  # This pickle was made just now, of values that hold no code.
    module: Module = cls.load_from_checkpoint(source, **options)  # type: ignore[attr-defined]
    return module
