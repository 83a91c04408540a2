"""A collection, or a subtree of one, seen as a Hugging Face model. Imports neither torch nor transformers."""

import os
import tempfile
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path
from typing import Any

from tsrdb import _core, _metadata
from tsrdb._device import Part, host
from tsrdb._errors import NotFoundError
from tsrdb._frameworks import Framework
from tsrdb._quantization import with_scales_joined
from tsrdb._side_files import ALSO_IN_METADATA, SideFiles, text_of
from tsrdb._snapshot import StrPath
from tsrdb._state import join_shards
from tsrdb._verification import Verify

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
ADAPTER_CONFIG = "adapter_config.json"
_TOKENIZER_FILES = ("tokenizer*", "*vocab*", "*.model", "*.spm", "*.tiktoken", "tekken.json")

Parts = dict[str, list[_core.View]]
"""For each weight, its header, or those of its shards."""


def subtree(prefix: str | None) -> str:
    """Lets "model" stand for "model."."""
    return f"{prefix}." if prefix and prefix[-1].isalnum() else prefix or ""


def is_light(name: str) -> bool:
    """False for the side files that no configuration or tokenizer needs, such as an adapter and an optimizer."""
    return "/" in name or not (name.startswith("adapter_") or name.endswith((".bin", ".pt", ".pth", ".safetensors")))


def parts_of(headers: dict[str, _core.View], prefix: str) -> Parts:
    """Gathers each weight's shards, under its name less the prefix."""
    parts: Parts = {}
    for name, header in headers.items():
        whole = name.rsplit("@", 1)[0] if header.shard else name
        parts.setdefault(whole.removeprefix(prefix), []).append(header)
    return parts


def _files_in_metadata(snapshot: _core.Snapshot) -> dict[str, bytes]:
    """The configuration as release 0.1 keeps it."""
    return {entry[0]: text_of(entry) for entry in snapshot.metadata() if entry[0] in ALSO_IN_METADATA}


class StoredModel:
    """Nothing is read, and so nothing is verified, until it is asked for."""

    def __init__(self, path: StrPath, collection: str, prefix: str | None = None, verify: Verify = True) -> None:
        self.path = os.fsdecode(path)
        self.collection = collection
        self.prefix = subtree(prefix)
        self.snapshot = _core.Store(os.fsencode(path)).snapshot(collection, verify)
        self._stored_files = SideFiles(self.snapshot)
        # A component of a pipeline has its own folder, named as its subtree is.
        folder = f"{self.prefix[:-1]}/"
        inside = {path.removeprefix(folder): path for path in self._stored_files if path.startswith(folder)}
        self._paths = inside or {path: path for path in self._stored_files}
        self._old_files = {} if CONFIG in self._paths else _files_in_metadata(self.snapshot)

    def __str__(self) -> str:
        return f"collection {self.collection!r} of {self.path}"

    def file_names(self) -> list[str]:
        return sorted({*self._paths, *self._old_files})

    def is_adapter(self) -> bool:
        """An adapter alone, rather than one beside its base."""
        names = self.file_names()
        return ADAPTER_CONFIG in names and CONFIG not in names

    def has_tokenizer(self) -> bool:
        """Worth asking, since from a configuration alone transformers makes a tokenizer with no vocabulary."""
        return any(fnmatch(name, pattern) for name in self._paths for pattern in _TOKENIZER_FILES)

    def read(self, name: str) -> bytes | memoryview:
        return self._stored_files[self._paths[name]] if name in self._paths else self._old_files[name]

    def write_files(self, directory: StrPath, wanted: Callable[[str], bool]) -> None:
        """Each file appears whole, so that processes may write the same directory while others read it."""
        for name in filter(wanted, self.file_names()):
            _replace_file(Path(directory, name), self.read(name))

    def parts(self, *, keep_codes: bool) -> Parts:
        """Under the model's own names. With `keep_codes`, tensors of scales stay apart from their weights."""
        _metadata.refuse_if_incomplete(self.snapshot, _metadata.reserved(self.snapshot))
        headers = {name: header for name, header in self.snapshot.headers().items() if name.startswith(self.prefix)}
        if not headers:
            raise NotFoundError(f"{self} has no tensors" + (f" under {self.prefix!r}" if self.prefix else ""))
        return parts_of(headers if keep_codes else with_scales_joined(headers), self.prefix)

    def verify(self, parts: Parts) -> None:
        """Just these weights, on all cores. The rest of a training checkpoint is not read."""
        host().device.verify(tuple((*Part(header), 0, 0) for header in chain.from_iterable(parts.values())))

    def weights(self, parts: Parts) -> dict[str, Any]:
        """Verified torch tensors."""
        self.verify(parts)
        return dict(borrow(parts, Framework("torch", dequantize=True)))


def borrow(parts: Parts, framework: Framework) -> Iterator[tuple[str, Any]]:
    """Weights that are quantized or sharded are copies, made as their turn comes."""
    for name, headers in parts.items():
        yield name, join_shards(headers, framework) if headers[0].shard else framework.borrow(headers[0])


def _replace_file(file: Path, contents: bytes | memoryview) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tsrdb-", dir=file.parent) as scratch:
        draft = Path(scratch, file.name)
        draft.write_bytes(contents)
        draft.replace(file)
