"""Storage for torch.distributed.checkpoint: ranks write in parallel, and the coordinator makes one commit.

A checkpoint is an ordinary collection. Its nesting and plain values are in tsrdb.structure, so no pickle is stored.
"""

import io
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    ReadItem,
    SavePlan,
    SavePlanner,
    WriteItem,
    WriteItemType,
)
from torch.futures import Future

from tsrdb import _core, _metadata, _paths, _side_files, _tensors, _torch, _writing
from tsrdb._async_stager import Stager
from tsrdb._decoder import Decoder
from tsrdb._device import Part
from tsrdb._encoder import Encoded, Encoder
from tsrdb._errors import ConflictError, UnsupportedError
from tsrdb._frameworks import Framework
from tsrdb._snapshot import StrPath
from tsrdb._state import Contents, contents_of, join_shards
from tsrdb._structure import Node, Path, map_items
from tsrdb._uploads import Filler
from tsrdb._verification import Verify

__all__ = ["StorageReader", "StorageWriter"]

# Set when the planner kept nested values whole, so that the reader offers the same keys.
_UNFLATTENED = "tsrdb.unflattened"


def _done(value: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(value)
    return future


class _Location:
    def __init__(self, path: StrPath, collection: str = "main") -> None:
        self._path = os.fsencode(_paths.absolute(path))
        self._collection = collection

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        """A checkpoint_id names the collection."""
        if checkpoint_id is not None:
            self._collection = os.fspath(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return bool(os.fspath(checkpoint_id))


# ---- Writing ----


@dataclass
class _RankReport:
    """What one rank tells the coordinator, in its first WriteResult."""

    token: bytes = b""
    nodes: list[tuple[str, Node]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)


def _plain_value(item: WriteItem, planner: SavePlanner) -> Any:
    if isinstance(planner, DefaultSavePlanner):
        return planner.lookup_object(item.index)  # resolve_data() would pickle it.
    data = planner.resolve_data(item)
    assert isinstance(data, io.BytesIO)
    return torch.load(io.BytesIO(data.getvalue()), weights_only=True)


def _plain_values(plan: SavePlan, planner: SavePlanner, report: _RankReport) -> Contents:
    """Adds the values that are not tensors to `report`. Returns the tensors nested inside them."""
    encoder = Encoder(only_standard=True)  # A planner would replace any other object with what stands in for it.
    for item in plan.items:
        if item.tensor_data is None:
            key = item.index.fqn
            report.nodes.append((key, encoder.encode(_plain_value(item, planner), (key,))))
    encoder.keep_arrays()
    report.names += encoder.tensors
    return contents_of(encoder.tensors, {})


def _tensors_of(plan: SavePlan, planner: SavePlanner, report: _RankReport) -> Iterator[tuple[str, "_core.Wrapped"]]:
    """Adds the tensors and shards to `report` and yields them, fetching each only when it is about to be written."""
    for item in plan.items:
        if item.tensor_data is None:
            continue
        key, chunk, size = item.index.fqn, item.tensor_data.chunk, item.tensor_data.size
        if chunk.sizes.numel() == 0 and size.numel() > 0:  # An uneven split gives the last ranks empty shards.
            continue
        tensor = planner.resolve_data(item)
        assert isinstance(tensor, torch.Tensor)
        reason = _torch.why_unsupported(tensor)
        if reason:
            raise TypeError(f"cannot save {key!r}: {reason}")
        whole = item.type != WriteItemType.SHARD or chunk.sizes.numel() == size.numel() > 0
        name = key if whole else f"{key}@{','.join(map(str, chunk.offsets))}"
        report.nodes.append((key, {"tensor": name} if whole else {"shards": [name]}))
        report.names.append(name)
        yield name, _torch.wrap_in_place(name, tensor, None if whole else (size, chunk.offsets))


def _merge(reports: list[_RankReport]) -> dict[str, Node]:
    for name, uses in Counter(name for report in reports for name in report.names).items():
        if uses > 1:
            raise ValueError(f"two parts of the state would both be named {name!r}")
    nodes: dict[str, Node] = {}
    for report in reports:
        for key, node in report.nodes:
            if key in nodes:
                nodes[key]["shards"] += node["shards"]
            else:
                nodes[key] = node
    return nodes


def _nest(nodes: Mapping[str, Node], paths: Mapping[str, Path]) -> Node:
    """Undoes the planner's flattening. In its paths, an int is the index of a list and a str the key of a dict."""
    root: dict[Any, Any] = {}
    for key in {**paths, **nodes}:  # The paths have the state's order.
        if key not in nodes:
            continue
        *parents, last = paths.get(key, (key,))
        container = root
        for parent in parents:
            container = container.setdefault(parent, {})
        container[last] = Encoded(nodes[key])

    def with_lists(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value and all(isinstance(key, int) for key in value):
            return [with_lists(value.get(index, {})) for index in range(max(value) + 1)]
        return {key: with_lists(item) for key, item in value.items()}

    return Encoder().encode(with_lists(root))


class StorageWriter(_Location, Stager, storage.StorageWriter):
    """Replaces a collection of the store at `path`, which every rank must be able to write to."""

    # The coordinator's transaction. It begins before any rank writes, since staged files last only while one is open.
    _txn: _core.Txn | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_txn": None}

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._txn = None  # Aborts any transaction left by a save that failed on another rank.
        if not kwargs.get("use_collectives", True):
            raise ValueError("tsrdb makes one commit for all ranks, so it needs use_collectives=True")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return replace(plan, storage_data=self._collection)

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        others = {plan.storage_data for plan in plans} - {self._collection, None}
        if others:
            raise ValueError(f"the ranks name different collections: {self._collection!r} and {others.pop()!r}")
        self._txn = _writing.begin(self._path, self._collection)
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[storage.WriteResult]]:
        report = _RankReport()
        # A rank that cannot see the coordinator's store must fail rather than make its own.
        with closing(_core.Store(self._path).begin(None)) as txn:
            _plain_values(plan, planner, report).put(txn, self._collection)
            txn.put_all(self._collection, _tensors_of(plan, planner, report), _tensors.convert)
            report.token = txn.prepare()
        results = [storage.WriteResult(item.index, item.tensor_storage_size() or 0, None) for item in plan.items]
        return _done([replace(first, storage_data=report) for first in results[:1]] + results[1:])

    def finish(self, metadata: Metadata, results: list[list[storage.WriteResult]]) -> None:
        txn, self._txn = self._txn, None
        assert txn is not None
        with closing(txn):
            reports: list[_RankReport] = [rank[0].storage_data for rank in results if rank]
            paths = metadata.planner_data if isinstance(metadata.planner_data, Mapping) else {}
            values = {_metadata.STRUCTURE: _metadata.json_value(_nest(_merge(reports), paths))}
            if not paths:
                values[_UNFLATTENED] = _metadata.encode(_UNFLATTENED, True)

            txn.clear(self._collection)
            _side_files.keep(txn, self._collection)
            for report in reports:
                txn.adopt(report.token)
            _metadata.write(txn, self._collection, None, values)
            txn.commit()


# ---- Reading ----


def _offset(header: _core.View) -> tuple[int, ...]:
    return header.shard[1] if header.shard else (0,) * len(header.shape)


class StorageReader(_Location, storage.StorageReader):
    """Reads a collection into any number of ranks, each of which reads and verifies only its own part.

    The collection may also have been written by tsrdb.save(), or imported.
    """

    def __init__(self, path: StrPath, collection: str = "main", *, verify: Verify = True) -> None:
        super().__init__(path, collection)
        self._verify = verify
        self._generation = 0
        self._values: dict[str, Any] = {}  # The flattened state, with meta tensors that stand in for stored ones.
        self._parts: dict[int, dict[tuple[int, ...], _core.View]] = {}  # By a stand-in's id, then by offset.

    def _stand_in(self, headers: list[_core.View]) -> torch.Tensor:
        first = headers[0]
        dtype = torch.float32 if first.quantized else _torch.dtype_of(first)
        if dtype is None or not (first.quantized or _torch.holds_exactly(first)):
            raise UnsupportedError(f"torch has no type for tensor {first.name!r}, of dtype {first.dtype}")
        tensor = torch.empty(first.shard[0] if first.shard else first.shape, dtype=dtype, device="meta")
        self._parts[id(tensor)] = {_offset(header): header for header in headers}
        return tensor

    def read_metadata(self) -> Metadata:
        snapshot = _core.Store(self._path).snapshot(self._collection, self._verify)
        entries = _metadata.reserved(snapshot)
        _metadata.refuse_if_incomplete(snapshot, entries)
        # Every pack is at generation 1, and only its id tells it from the one that it replaced.
        self._generation = snapshot.store_id() if _paths.is_pack(self._path) else snapshot.info()[1]
        self._parts = {}
        arrays = Framework("numpy", writable=True)
        decoder = Decoder(snapshot.headers(), lambda one: self._stand_in([one]), arrays.borrow, self._stand_in, True)
        structure = entries.get(_metadata.STRUCTURE)
        state = decoder.state(_metadata.decode(structure) if structure else {"dict": []})
        if not isinstance(state, dict):
            raise UnsupportedError(f"collection {self._collection!r} holds a {type(state).__name__}, expected a dict")

        flattener = DefaultSavePlanner(flatten_state_dict=_UNFLATTENED not in entries)
        flattener.set_up_planner(state)
        self._values = flattener.state_dict
        described = {key: self._describe(value) for key, value in self._values.items()}
        return Metadata(described, planner_data=flattener.mappings or None)

    def _describe(self, value: Any) -> TensorStorageMetadata | BytesStorageMetadata:
        if not isinstance(value, torch.Tensor):
            return BytesStorageMetadata()
        chunks = [
            ChunkStorageMetadata(torch.Size(offset), torch.Size(header.shape))
            for offset, header in self._parts[id(value)].items()
        ]
        return TensorStorageMetadata(TensorProperties(value.dtype), value.shape, chunks)

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        pass

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return replace(plan, storage_data=self._generation)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        generations = sorted({plan.storage_data for plan in plans})
        if len(generations) > 1:
            raise ConflictError(f"the ranks see different generations of {self._collection!r}: {generations}")
        return plans

    def _filled_in(self, value: Any, framework: Framework) -> Any:
        """A plain value, with real tensors in place of any stand-ins inside it."""
        if isinstance(value, torch.Tensor):
            headers = list(self._parts[id(value)].values())
            return join_shards(headers, framework) if headers[0].shard else framework.borrow(headers[0])
        return map_items(
            value, lambda _, item: self._filled_in(item, framework), lambda key: self._filled_in(key, framework)
        )

    def _part(self, item: ReadItem) -> Part:
        header = self._parts[id(self._values[item.storage_index.fqn])][tuple(item.storage_index.offset or ())]
        ranges = tuple((start, start + size, 1) for start, size in zip(item.storage_offsets, item.lengths, strict=True))
        return Part(header, ranges, "f32" if header.quantized else None)

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        framework, filler = Framework("torch"), Filler()
        # A planner's own hooks may expect each tensor to be filled before the next is asked for.
        hooks = ("resolve_tensor", "commit_tensor")
        has_hooks = any(getattr(type(planner), hook) is not getattr(DefaultLoadPlanner, hook) for hook in hooks)
        try:
            for item in plan.items:
                value = self._values[item.storage_index.fqn]
                if item.type == LoadItemType.TENSOR:
                    target = planner.resolve_tensor(item).detach()
                    filler.add(self._part(item), target)
                    if has_hooks:
                        filler.flush()
                    planner.commit_tensor(item, target)
                else:
                    # A planner takes plain values only as torch.save's bytes, so those are made here.
                    data = io.BytesIO()
                    torch.save(self._filled_in(value, framework), data)
                    data.seek(0)
                    planner.load_bytes(item, data)
            filler.flush()
        finally:
            self._values, self._parts = {}, {}  # Lets go of the files.
        return _done(None)
