"""Other formats' files, in and out."""

import errno
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import Any, Literal

from tsrdb import _core, _metadata, _paths, _writing
from tsrdb._errors import NotFoundError
from tsrdb._frameworks import Framework
from tsrdb._progress import Progress, log_remarks, reporting
from tsrdb._quantization import with_scales_joined
from tsrdb._snapshot import StrPath
from tsrdb._state import join_shards, open_verified, rebuild
from tsrdb._store import check_count

FloatName = Literal["f64", "f32", "f16", "bf16"]

_TORCH_FORMAT = "pytorch"
_TORCH_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt")


def open_source(
    files: StrPath | Iterable[StrPath],
    format: str | None = None,
    glob: str | None = None,
    prefix: str | None = None,
    skip_unsupported: bool = False,
    side_files: bool = False,
) -> _core.Source:
    paths = tuple(map(os.fsencode, [files] if isinstance(files, str | bytes | os.PathLike) else files))
    if not paths:
        raise ValueError("expected at least one file to import")
    remarks: list[str] = []
    source = _core.Source(paths, format, glob, prefix, skip_unsupported, side_files, remarks)
    log_remarks(remarks)
    return source


def import_files(
    path: StrPath,
    files: StrPath | Iterable[StrPath],
    collection: str = "main",
    *,
    replace: bool = False,
    format: str | None = None,
    glob: str | None = None,
    prefix: str | None = None,
    cast: FloatName | None = None,
    skip_unsupported: bool = False,
    side_files: bool = True,
    metadata: Mapping[str, object] | None = None,
    progress: Progress = False,
) -> int:
    """Imports files, shard indexes or model directories in one commit, as `tsrdb import` does.

    Equal names are overwritten; with `replace`, the tensors become the whole collection. A directory's other files, and
    an ONNX model's graph, become side files unless `side_files` is false. Returns the new generation.
    """
    values = _metadata.encode_all(metadata)
    # First, so that a bad file creates no store.
    source = open_source(files, format, glob, prefix, skip_unsupported, side_files)
    with reporting(progress, "importing") as report, closing(_writing.begin(path, collection)) as txn:
        if replace:
            txn.clear(collection)
        txn.import_source(collection, source, cast, report)
        _metadata.write(txn, collection, None, values)
        return txn.commit()


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _flat_state(headers: Mapping[str, _core.View], prefix: str, framework: Framework) -> dict[str, Any]:
    state, shards = {}, defaultdict(list)
    for name, header in headers.items():
        if header.shard and "@" in name:
            shards[name.rpartition("@")[0]].append(header)
        else:
            state[name] = framework.borrow(header)
    state.update((name, join_shards(parts, framework)) for name, parts in shards.items())
    return {name.removeprefix(prefix): tensor for name, tensor in state.items()}


def _torch_state(path: StrPath, collection: str, prefix: str | None, dequantize: bool, progress: Progress) -> Any:
    from tsrdb import _standard_objects, _torch

    snapshot = open_verified(path, collection, True, progress)
    headers = with_scales_joined(snapshot.headers()) if prefix and dequantize else snapshot.headers()
    headers = {name: header for name, header in headers.items() if name.startswith(prefix or "")}
    for name, header in headers.items():
        if not (dequantize and header.quantized) and not _torch.holds_exactly(header):
            advice = "; dequantize=True writes it as f32" if header.quantized else ""
            raise ValueError(f"a PyTorch file cannot hold tensor {name!r}, of dtype {header.dtype}, as it is{advice}")
    if _metadata.public(snapshot.metadata()):
        log_remarks(["a PyTorch file has no place for the collection's metadata, which is left out"])
    if paths := snapshot.file_paths():
        log_remarks([f"a PyTorch file has no place for the {len(paths)} side files; the format directory keeps them"])
    if prefix:
        if not headers:
            raise NotFoundError(f"no tensor of collection {collection!r} starts with {prefix!r}")
        return _flat_state(headers, prefix, Framework("torch", dequantize=dequantize))
    reviver = _standard_objects.Reviver()
    state = rebuild(snapshot, Framework("torch", dequantize=dequantize), revive=reviver)
    notes = [key for key in _metadata.reserved(snapshot) if key.startswith(_metadata.UNKEPT_CLASS)]
    lost = reviver.lost | dict.fromkeys(key.removeprefix(_metadata.UNKEPT_CLASS) for key in notes)
    if lost:
        log_remarks(
            [
                "no class that a store or a file names is imported, so objects of these are written as plain dicts, "
                f"values or tensors: {', '.join(lost)}"
            ]
        )
    return state


def _write_torch(state: Any, file: str) -> None:
    import torch

    directory = os.path.dirname(os.path.abspath(file))
    temporary = os.path.join(directory, f".tsrdb-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as stream:
            try:
                torch.save(state, stream)
            except RuntimeError as error:
                # After Ctrl-C or a failed write, torch fails again in ending the archive, which hides the cause.
                if isinstance(error.__context__, KeyboardInterrupt | SystemExit | OSError):
                    raise error.__context__ from None
                raise
        _sync(temporary)
        os.replace(temporary, file)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)
    _sync(directory)


def export_file(
    path: StrPath,
    file: StrPath,
    collection: str = "main",
    *,
    format: str | None = None,
    glob: str | None = None,
    strip_prefix: str | None = None,
    force: bool = False,
    dequantize: bool = False,
    cast: FloatName | None = None,
    shard_size: int | None = None,
    skip_unsupported: bool = False,
    progress: Progress = False,
) -> None:
    """Writes a collection to a file, whole or not at all, as `tsrdb export` does.

    format="directory" gives a model directory, with the side files. `strip_prefix` takes only the names that start so,
    without it. It also writes PyTorch files (.pt, .pth, .bin, .ckpt), with the nesting and plain values that load()
    gives, or with `strip_prefix` as a flat dict.
    """
    file = _paths.local(file)
    if format == _TORCH_FORMAT or (format is None and file.lower().endswith(_TORCH_SUFFIXES)):
        if glob is not None or cast or shard_size or skip_unsupported:
            raise ValueError("glob, cast, shard_size and skip_unsupported do not apply to a PyTorch file")
        if not force and os.path.lexists(file):
            raise FileExistsError(errno.EEXIST, f"{file} exists; force=True replaces it")
        _write_torch(_torch_state(path, collection, strip_prefix, dequantize, progress), file)
        return
    shard_bytes = 0 if shard_size is None else check_count("shard_size", shard_size, 1)
    snapshot = _core.Store(os.fsencode(path)).snapshot(collection, True)
    remarks: list[str] = []
    with reporting(progress, "exporting") as report:
        snapshot.export(
            os.fsencode(file),
            format,
            glob,
            strip_prefix,
            force,
            skip_unsupported,
            dequantize,
            cast,
            shard_bytes,
            report,
            remarks,
        )
    log_remarks(remarks)
