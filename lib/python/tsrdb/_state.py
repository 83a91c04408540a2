"""Saving and loading whole states."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tsrdb import _core, _metadata, _side_files, _tensors, _writing
from tsrdb._decoder import Decoder, Revive
from tsrdb._device import Device
from tsrdb._encoder import Encoder
from tsrdb._errors import UnsupportedError
from tsrdb._frameworks import SCALAR_BYTES, Framework, FrameworkName
from tsrdb._progress import Callback, Progress, reporting, with_total
from tsrdb._quantization import with_scales_joined
from tsrdb._side_files import Files
from tsrdb._snapshot import StrPath
from tsrdb._staging import Staging
from tsrdb._structure import HostArray, array_names
from tsrdb._templates import Finisher
from tsrdb._verification import Verify

# Above this many bytes, a collection is too much for a kept loss or step count to hold on to.
_WORTH_UNPINNING = 256 << 10


@dataclass(frozen=True)
class Contents:
    """A state that has been checked and taken apart, ready to be written."""

    tensors: Mapping[str, Any]
    ties: Mapping[str, str]  # Further names of those tensors.
    metadata: Mapping[str, _metadata.Value]
    files: Mapping[str, memoryview] | None = None  # None keeps the collection's side files...
    ancestors: Sequence[str] = ()  # ...or takes them from one of these.

    def with_files(self, files: Files | None) -> "Contents":
        return replace(self, files=None if files is None else _side_files.checked(files))

    def detached(self, staging: Staging) -> "Contents":
        tensors = staging.copy(self.tensors)
        files = self.files and {path: memoryview(bytes(contents)) for path, contents in self.files.items()}
        return replace(self, tensors=tensors, files=files)

    def put(self, txn: _core.Txn, collection: str) -> None:
        txn.put_all(collection, self.tensors.items(), _tensors.convert)
        for name, target in self.ties.items():
            txn.tie(collection, name, target)
        _metadata.write(txn, collection, None, self.metadata)

    def _put_files(self, txn: _core.Txn, collection: str) -> None:
        if self.files is not None:
            for path, contents in self.files.items():
                txn.put_file(collection, path, contents)
            return
        if self.ancestors:
            _side_files.inherit(txn, collection, self.ancestors)
        else:
            _side_files.keep(txn, collection)
        _side_files.follow_metadata(txn, collection, self.metadata)

    def commit(
        self, path: StrPath, collection: str, progress: Callback | None = None, collect_on_network: bool = False
    ) -> int:
        """Makes these the whole contents of the collection."""
        total = sum(map(_tensors.payload_size, self.tensors.values())) if progress else 0
        with closing(_writing.begin(path, collection, with_total(progress, total), collect_on_network)) as txn:
            txn.clear(collection)
            self._put_files(txn, collection)
            self.put(txn, collection)
            if progress:
                progress(total, total)
            return txn.commit()


def contents_of(tensors: Mapping[str, Any], metadata: Mapping[str, _metadata.Value]) -> Contents:
    ties = _tensors.find_ties(tensors)
    untied = {name: tensor for name, tensor in tensors.items() if name not in ties} if ties else tensors
    return Contents(untied, ties, metadata)


def take_apart(state: Any, metadata: Mapping[str, object] | None) -> Contents:
    values = _metadata.encode_all(metadata)
    if _tensors.are_plain_arrays(state):
        return contents_of(state, values)
    encoder = Encoder()
    root = encoder.encode(state)
    pairs = root.get("dict") if isinstance(root, dict) else None
    if pairs is None or not all(isinstance(key, str) and node == {"tensor": key} for key, node in pairs):
        if encoder.has_framework:
            encoder.keep_arrays()
        values[_metadata.STRUCTURE] = _metadata.json_value(root)
    return contents_of(encoder.tensors, values)


def save(
    path: StrPath,
    state: Any,
    collection: str = "main",
    *,
    metadata: Mapping[str, object] | None = None,
    files: Files | None = None,
    progress: Progress = False,
) -> int:
    """Replaces a collection with `state` in one durable commit, creating the store if need be.

    The state is tensors and plain values, in standard containers, dataclasses and JAX pytrees. Anything else raises
    TypeError before the store is touched. Its tensors must not be written to until this returns. The collection keeps
    its side files, unless `files` replaces them. Returns the new generation.
    """
    contents = take_apart(state, metadata).with_files(files)
    with reporting(progress, "saving") as report:
        return contents.commit(path, collection, report)


def join_shards(headers: list[_core.View], framework: Framework) -> Any:
    assert headers[0].shard
    if sum(math.prod(header.shape) for header in headers) != math.prod(headers[0].shard[0]):
        raise UnsupportedError(f"{headers[0].name!r} and its fellow shards do not fill their tensor; use tsrdb.open()")
    whole = None
    for header in headers:
        assert header.shard
        shape, offset = header.shard
        part = framework.borrow(header)
        if tuple(part.shape) != header.shape or getattr(part, "is_quantized", False):
            raise UnsupportedError(f"cannot join shards of {header.dtype}, such as {header.name!r}; use tsrdb.open()")
        if whole is None:
            whole = np.zeros(shape, part.dtype) if framework.name == "numpy" else part.new_zeros(shape)
        whole[tuple(slice(start, start + size) for start, size in zip(offset, header.shape, strict=True))] = part
    return whole


def _decoder(headers: Mapping[str, _core.View], framework: Framework, revive: Revive | None, like: Any) -> Decoder:
    def on_host() -> Framework:
        host = Framework("numpy", writable=True, dequantize=framework.dequantize)
        host.copies_scalars = framework.copies_scalars
        return host

    arrays = framework if framework.name == "numpy" else on_host()
    if framework.name == "jax":  # Arrays wait on the host, since only the template knows how each is sharded.
        waiting = on_host()
        return Decoder(
            headers,
            lambda header: HostArray(waiting.borrow(header)),
            arrays.borrow,
            lambda shards: HostArray(join_shards(shards, waiting)),
            False,
            finisher=Finisher(like, framework.device),
        )
    return Decoder(
        headers,
        framework.borrow,
        arrays.borrow,
        lambda shards: join_shards(shards, framework),
        framework.name == "torch",
        revive,
        None if like is None else Finisher(like),
    )


def rebuild(
    snapshot: _core.Snapshot,
    framework: Framework,
    *,
    partial: bool = False,
    keep_codes: bool = False,
    revive: Revive | None = None,
    like: Any = None,
    progress: Callback | None = None,
) -> Any:
    """With `keep_codes`, dequantizing spares the weights whose scales are tensors of their own.

    `progress` hears of an upload to a GPU.
    """

    def headers() -> dict[str, _core.View]:
        return with_scales_joined(snapshot.headers()) if framework.dequantize and not keep_codes else snapshot.headers()

    framework.copies_scalars = snapshot.info()[4] > _WORTH_UNPINNING
    entries = _metadata.reserved(snapshot)
    if not partial:
        _metadata.refuse_if_incomplete(snapshot, entries)
    structure = entries.get(_metadata.STRUCTURE)
    if structure or like is not None:
        root = _metadata.decode(structure) if structure else {"dict": []}
        stored = headers()
        if framework.uploads:  # Shards come one at a time, or the GPU would hold them all beside their wholes.
            arrays = array_names(root)
            framework.prepare((h for name, h in stored.items() if name not in arrays and not h.shard), progress)
        return _decoder(stored, framework, revive, like).state(root)
    if not framework.writable and not framework.dequantize:
        borrowed = snapshot.arrays()
        if framework.copies_scalars:
            scalars = [name for name, array in borrowed.items() if array.nbytes <= SCALAR_BYTES]
            borrowed.update((name, framework.borrow(snapshot.find(name))) for name in scalars)
        return borrowed
    return framework.borrow_all(headers(), progress)


def open_verified(path: StrPath, collection: str, verify: Verify = True, progress: Progress = False) -> _core.Snapshot:
    """Verifies the whole collection at once, which uses all cores; small tensors one by one would not."""
    snapshot = _core.Store(os.fsencode(path)).snapshot(collection, verify)
    if verify:
        with reporting(progress, "verifying") as report:
            snapshot.verify(report)
    return snapshot


def load_with(
    framework: Framework, path: StrPath, collection: str, verify: Verify, progress: Progress, **options: Any
) -> Any:
    """Verifies on the host, unless the tensors will be verified on a GPU. The options are those of rebuild()."""
    if not framework.uploads:
        return rebuild(open_verified(path, collection, verify, progress), framework, **options)
    snapshot = _core.Store(os.fsencode(path)).snapshot(collection, verify)
    with reporting(progress, "loading") as report:
        return rebuild(snapshot, framework, progress=report, **options)


def load(
    path: StrPath,
    collection: str = "main",
    framework: FrameworkName = "numpy",
    verify: Verify = True,
    *,
    like: Any = None,
    device: Device = None,
    dequantize: bool = False,
    partial: bool = False,
    progress: Progress = False,
) -> Any:
    """Gives back what was saved, with its nesting, key types and plain values. Tensors are borrowed, not copied,
    except those of at most 64 bytes in a collection over 256 KiB: keeping one of them must not keep its whole file.

    NumPy arrays are read-only. Torch tensors may be written to, which changes neither the store nor any tensor that was
    not saved as tied. `dequantize` turns quantized tensors into float32, and uses up any tensors that hold their
    scales. Damage raises CorruptionError, and so does a collection that lost tensors in a repair, unless `partial`.
    With verify="once", the workers on a host share one check.

    A program's own classes are never imported: their objects come back as plain values, or as those of the template
    `like`, which also shards JAX arrays as its own are. A template that does not fit raises ValueError.
    """
    borrower = Framework(framework, device, dequantize=dequantize)
    return load_with(borrower, path, collection, verify, progress, partial=partial, like=like)
