"""The C extension, whose sources are in lib/python/native. Private. Arguments are positional, and dtypes are names."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, final

from numpy.typing import NDArray

from tsrdb._verification import Verify

_Shape: TypeAlias = tuple[int, ...]
_Ranges: TypeAlias = tuple[tuple[int, int, int], ...]
_Progress: TypeAlias = Callable[[int, int], object] | None
_MetaEntry: TypeAlias = tuple[str, int, bool, int, bytes]  # key, type, is_array, count, data
_Transfer: TypeAlias = tuple[int, int, int, int, bool]
_Info: TypeAlias = tuple[str, int, int, int, int]  # name, generation, modified, tensors, logical bytes
_Findings: TypeAlias = list[tuple[int, str | None, str]]  # Filled with kind, collection, message.
Place: TypeAlias = tuple[View, _Ranges, str | None, int, int]  # A slice, its conversion, an address and a size.
Wrapped: TypeAlias = View | tuple[View, Device, int]  # With a device and a stream if the view's address is there.

VERSION: str

def address(array: NDArray[Any], /) -> int: ...
def check_local_path(path: bytes, /) -> None: ...
def snapshot_from_token(token: bytes, /) -> Snapshot: ...
def is_url(path: bytes, /) -> bool: ...
def set_threads(count: int, /) -> None: ...
def starts_as_pack(start: bytes, /) -> bool: ...
def wrap(
    name: str,
    owner: object,
    address: int,
    dtype: str,
    shape: _Shape,
    byte_strides: _Shape | None,
    block_scales_zero_points: tuple[_Shape, NDArray[Any], NDArray[Any]] | None,
    global_shape_offset: tuple[_Shape, _Shape] | None,
    /,
) -> View:
    """A view of the owner's memory, good only for putting."""

@final
class View:
    name: str
    dtype: str
    shape: _Shape
    nbytes: int
    tie_group: int
    quantized: bool  # It has parameters, or is of a ggml block type.
    holds_scales: bool  # Those of another tensor.
    writable: bool
    shard: tuple[_Shape, _Shape] | None  # The global shape, and the offset.
    def array(self) -> NDArray[Any]: ...
    def capsule(self, code: int, bits: int, versioned: bool = ..., copied: bool = ..., /) -> Any: ...
    def copy(self, ranges: _Ranges, convert_to: str = ..., /) -> View: ...
    def copy_on_write(self, never_copy: bool = ..., /) -> View: ...
    def metadata(self) -> list[_MetaEntry]: ...
    def quant(self) -> tuple[_Shape, tuple[str, bytes] | None, tuple[str, bytes] | None] | None:
        """The block, scales and zero points of a whole tensor. A header has scales only if they are per tensor."""

    def same_values(self, other: View, /) -> bool: ...
    def slice(self, ranges: _Ranges, /) -> View: ...
    def take(self, ranges: _Ranges, rows: NDArray[Any], convert_to: str = ..., /) -> View: ...
    def with_scales(self) -> View: ...  # The weight whose codes it holds, or else itself.
    def slice_shape(self, ranges: _Ranges, /) -> _Shape: ...

@final
class Staging:
    def __new__(cls, size: int, /) -> Staging: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __len__(self) -> int: ...

@final
class Device:
    def __new__(cls, cuda_ordinal: int = ..., /) -> Device:
        """Without an ordinal, the host."""

    def compare(self, places: tuple[Place, ...], stream: int, /) -> list[bool]: ...  # Whether each differs.
    def download(self, address_size_offset: tuple[tuple[int, int, int], ...], to: Staging, stream: int, /) -> None: ...
    def load(self, places: tuple[Place, ...], stream: int, progress: _Progress, /) -> None: ...
    def overwrite(self, places: tuple[Place, ...], stream: int, /) -> None: ...  # A load that no signal interrupts.
    def pin(self, staging: Staging, /) -> None: ...
    def verify(self, places: tuple[Place, ...], /) -> None: ...  # Writes nothing.

@final
class Snapshot:
    def array(self, name: object, /) -> NDArray[Any]: ...
    def arrays(self) -> dict[str, NDArray[Any]]: ...
    def changed(self) -> bool: ...
    def export(
        self,
        path: bytes,
        format: str | None,
        glob: str | None,
        strip_prefix: str | None,
        force: bool,
        skip_unsupported: bool,
        dequantize: bool,
        cast: str | None,
        shard_size: int,
        progress: _Progress,
        remarks: list[str],
        /,
    ) -> None: ...
    def file(self, path: object, /) -> NDArray[Any]: ...
    def file_paths(self) -> list[str]: ...
    def find(self, name: object, /) -> View: ...
    def get_many(self, names: tuple[object, ...], as_arrays: bool, /) -> list[Any]: ...  # Or else views.
    def headers(self) -> dict[str, View]: ...
    def info(self) -> _Info: ...
    def metadata(self) -> list[_MetaEntry]: ...
    def names(self, prefix: str = ..., /) -> list[str]: ...
    def refresh(self) -> Snapshot: ...
    def store_id(self) -> int: ...
    def token(self) -> bytes: ...
    def verify(self, progress: _Progress, /) -> None: ...
    def wait(self, timeout_ms: int, /) -> bool: ...

@final
class Source:
    def __new__(
        cls,
        paths: tuple[bytes, ...],
        format: str | None,
        glob: str | None,
        prefix: str | None,
        skip_unsupported: bool,
        side_files: bool,
        remarks: list[str],
        /,
    ) -> Source: ...
    def find(self, name: str, /) -> View: ...
    def guard(self, read: Callable[[], Any], /) -> Any:
        """Calls `read`, and raises if a file has changed. Views must be read only in there."""

    def metadata(self) -> list[_MetaEntry]: ...
    def names(self) -> list[str]: ...

@final
class Remote:
    def __new__(cls, url: bytes, /) -> Remote: ...
    def collections(self, order: int = ..., /) -> list[_Info]: ...
    def drop(self, findings: _Findings, collection: str, /) -> tuple[int, int]: ...
    def follow(
        self,
        path: bytes,
        collection: str,
        to: str | None,
        glob: str | None,
        progress: _Progress,
        interval_ms: int,
        visit: Callable[[_Transfer | str], bool],
        /,
    ) -> None: ...
    def gc(self, findings: _Findings, /) -> tuple[int, int]: ...
    def prune(
        self,
        findings: _Findings,
        pattern: str,
        keep_last: int,
        order: int,
        verify: bool,
        keep_best: int,
        metric: str | None,
        higher_is_better: bool,
        /,
    ) -> tuple[int, int]: ...
    def pull(
        self, path: bytes, collection: str, to: str | None, glob: str | None, progress: _Progress, /
    ) -> _Transfer: ...
    def push(
        self, source: Snapshot, to: str | None, keep_order: bool, resend: bool, progress: _Progress, /
    ) -> _Transfer: ...
    def url(self) -> str: ...
    def verify(self, collection: str | None, progress: _Progress, findings: _Findings, /) -> None: ...

@final
class Store:
    def __new__(cls, path: bytes, create: bool = ..., collect_on_network: bool = ..., /) -> Store: ...
    def begin(self, progress: _Progress, /) -> Txn: ...
    def collections(self, order: int = ..., /) -> list[_Info]: ...
    def drop(self, findings: _Findings, collection: str, /) -> tuple[int, int]: ...
    def frees_space(self) -> bool: ...
    def gc(self, findings: _Findings, /) -> tuple[int, int]: ...
    def newest(
        self, pattern: str | None, order: int, verify: Verify, progress: _Progress, findings: _Findings, /
    ) -> Snapshot: ...
    def path(self) -> str: ...
    def prune(
        self,
        findings: _Findings,
        pattern: str,
        keep_last: int,
        order: int,
        verify: bool,
        keep_best: int,
        metric: str | None,
        higher_is_better: bool,
        /,
    ) -> tuple[int, int]: ...
    def quantize(
        self,
        source: str,
        to: str,
        glob: str | None,
        blocks: str | None,
        affine: bool,
        bits: int,
        has_axis: bool,
        axis: int,
        group: int,
        progress: _Progress,
        max_errors: list[tuple[str, float]],
        /,
    ) -> None: ...
    def snapshot(self, collection: str, verify: Verify, /) -> Snapshot: ...
    def verify(self, collection: str | None, progress: _Progress, findings: _Findings, /) -> None: ...

@final
class Txn:
    def adopt(self, token: bytes, /) -> None: ...
    def clear(self, collection: str, /) -> None: ...
    def close(self) -> None: ...
    def commit(self) -> int: ...
    def copy_collection(self, collection: str, source: Snapshot, /) -> None: ...
    def expect(self, collection: str, generation: int, /) -> None: ...
    def import_source(self, collection: str, source: Source, cast: str | None, progress: _Progress, /) -> None: ...
    def keep_files(self, collection: str, source: str, /) -> None: ...
    def prepare(self) -> bytes: ...
    def put_all(
        self,
        collection: str,
        tensors: Iterable[tuple[str, Any]],
        convert: Callable[[str, Any], Wrapped | NDArray[Any]],
        /,
    ) -> None:
        """Puts views and plain arrays as they are, and anything else through `convert`."""

    def put_file(self, collection: str, path: str, contents: memoryview, /) -> None: ...
    def remove(self, collection: str, name: str, /) -> None: ...
    def remove_file(self, collection: str, path: str, /) -> None: ...
    def set_meta(
        self,
        collection: str,
        tensor: str | None,
        key: str,
        type: int = ...,
        is_array: bool = ...,
        count: int = ...,
        data: bytes = ...,
        /,
    ) -> None:
        """Without a value, removes the key."""

    def tie(self, collection: str, name: str, target: str, /) -> None: ...
