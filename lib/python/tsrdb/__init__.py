"""A zero-copy, memory-mapped tensor store.

    tsrdb.save("model.tsr", {"weight": weight, "step": 7})
    state = tsrdb.load("model.tsr")
    with tsrdb.open("model.tsr", framework="torch") as snapshot:
        weight = snapshot["weight"]

The modules for frameworks are imported on their own: tsrdb.numpy, torch, flax, distributed, lightning, trainer and
transformers.
"""

from tsrdb._checkpoints import CheckpointManager
from tsrdb._core import VERSION as _VERSION
from tsrdb._errors import (
    ConflictError,
    CorruptionError,
    DeviceError,
    Error,
    FormatError,
    NotFoundError,
    OutcomeUnknownError,
    RefusedError,
    UnreachableError,
    UnsupportedError,
)
from tsrdb._files import export_file, import_files
from tsrdb._quantization import Quantization
from tsrdb._safetensors import safe_open
from tsrdb._side_files import SideFiles
from tsrdb._snapshot import Snapshot, open
from tsrdb._state import load, save
from tsrdb._store import Collection, collections, copy, drop, gc, prune, quantize, set_threads, verify
from tsrdb._transaction import Transaction, transaction
from tsrdb._transfer import Transfer, pull, push
from tsrdb._view import View

__version__: str = _VERSION

__all__ = [
    "CheckpointManager",
    "Collection",
    "ConflictError",
    "CorruptionError",
    "DeviceError",
    "Error",
    "FormatError",
    "NotFoundError",
    "OutcomeUnknownError",
    "Quantization",
    "RefusedError",
    "SideFiles",
    "Snapshot",
    "Transaction",
    "Transfer",
    "UnreachableError",
    "UnsupportedError",
    "View",
    "collections",
    "copy",
    "drop",
    "export_file",
    "gc",
    "import_files",
    "load",
    "open",
    "prune",
    "pull",
    "push",
    "quantize",
    "safe_open",
    "save",
    "set_threads",
    "transaction",
    "verify",
]
