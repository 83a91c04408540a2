"""Each library's fastest ordinary way to save a dict of arrays durably, and to load it."""

import mmap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import lmdb
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import ztensor.numpy

import tsrdb

from . import machine
from .measure import Sampler, Series, timed
from .workloads import MIB, Tensors, nbytes

# Does any conversion that is not the library's work, and returns the save to be timed.
Saver = Callable[[Tensors, Path], Callable[[], object]]
# Returns arrays, torch tensors or buffers.
Loader = Callable[[Path], Iterable[Any]]


def _save_tsrdb(tensors: Tensors, path: Path) -> Callable[[], object]:
    return lambda: tsrdb.save(path, tensors)


def _save_safetensors(tensors: Tensors, path: Path) -> Callable[[], object]:
    return lambda: safetensors.numpy.save_file(tensors, path)


def _save_ztensor(tensors: Tensors, path: Path) -> Callable[[], object]:
    # Its smallest alignment: the default of 64 KiB would swamp small tensors with padding.
    return lambda: ztensor.numpy.save_file(tensors, path, align=4096)


def _save_torch(tensors: Tensors, path: Path) -> Callable[[], object]:
    state = {name: torch.from_numpy(array) for name, array in tensors.items()}
    return lambda: torch.save(state, path)


def _write_gguf(tensors: Tensors, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_lmdb(tensors: Tensors, path: Path) -> None:
    """Bytes only: bare LMDB keeps no dtype or shape."""
    with lmdb.open(str(path), map_size=1 << 40, subdir=False, lock=False) as env, env.begin(write=True) as txn:
        for name in sorted(tensors):
            txn.put(name.encode(), tensors[name].data, append=True)


def _write_plain(tensors: Tensors, path: Path) -> None:
    with path.open("wb", buffering=2 * MIB) as stream:
        for array in tensors.values():
            stream.write(array.data)


def _as_saver(write: Callable[[Tensors, Path], None]) -> Saver:
    return lambda tensors, path: partial(write, tensors, path)


def open_lmdb(path: Path) -> Any:
    return lmdb.open(str(path), subdir=False, lock=False, readonly=True)


class _LmdbValues(list[Any]):
    """Holds the transaction too, since the buffers last only as long as it does."""

    def __init__(self, path: Path) -> None:
        self.txn = open_lmdb(path).begin(buffers=True)
        super().__init__(self.txn.cursor().iternext(keys=False))


def _load_plain(path: Path) -> Iterable[Any]:
    with path.open("rb") as stream:
        mapped = mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ)
    with suppress(OSError):  # A kernel without huge pages refuses the hint.
        mapped.madvise(mmap.MADV_HUGEPAGE)
    return [mapped]


def _load_tsrdb(path: Path, **options: Any) -> Iterable[Any]:
    state: dict[str, Any] = tsrdb.load(path, **options)
    return state.values()


@dataclass(frozen=True)
class Format:
    name: str
    file_name: str
    saver: Saver
    loaders: Mapping[str, Loader]
    syncs_itself: bool = False

    def path(self, directory: Path) -> Path:
        return directory / self.file_name

    def time_save(self, tensors: Tensors, directory: Path) -> float:
        """Saves afresh, and leaves the result in place."""
        path = self.path(directory)
        machine.remove(path)
        save = self.saver(tensors, path)
        machine.back_free_memory(nbytes(tensors))
        seconds = timed(save)
        return seconds if self.syncs_itself else seconds + timed(lambda: machine.sync(path))


TSRDB = Format(
    "tsrdb",
    "model.tsr",
    _save_tsrdb,
    {
        "tsrdb (torch)": partial(_load_tsrdb, framework="torch"),
        "tsrdb (NumPy)": _load_tsrdb,
        "tsrdb (torch, unverified)": partial(_load_tsrdb, framework="torch", verify=False),
    },
    syncs_itself=True,
)
SAFETENSORS = Format(
    "safetensors",
    "model.safetensors",
    _save_safetensors,
    {
        "safetensors (torch)": lambda path: safetensors.torch.load_file(path).values(),
        "safetensors (NumPy)": lambda path: safetensors.numpy.load_file(path).values(),
    },
)
ZTENSOR = Format("ztensor", "model.zt", _save_ztensor, {"ztensor": lambda path: ztensor.numpy.load_file(path).values()})
TORCH = Format(
    "torch.save", "model.pt", _save_torch, {"torch.load (mmap)": lambda path: torch.load(path, mmap=True).values()}
)
GGUF = Format(
    "gguf",
    "model.gguf",
    _as_saver(_write_gguf),
    {"gguf": lambda path: [tensor.data for tensor in gguf.GGUFReader(path).tensors]},
)
LMDB = Format("bare LMDB", "model.lmdb", _as_saver(_write_lmdb), {"bare LMDB": _LmdbValues})
BARE_MAP = "limit: bare map"
LIMIT = Format("limit: plain write", "model.raw", _as_saver(_write_plain), {BARE_MAP: _load_plain})

PEERS = (SAFETENSORS, ZTENSOR, TORCH, GGUF, LMDB)
FORMATS = (TSRDB, *PEERS, LIMIT)


def peer_loads(results: Mapping[str, Series], formats: Iterable[Format] = PEERS) -> list[Series]:
    return [results[name] for peer in formats for name in peer.loaders if name in results]


def touch(values: Iterable[Any]) -> int:
    """Reads a byte of every page, and returns the size of all the values."""
    total = 0
    for value in values:
        raw = np.frombuffer(value.numpy() if isinstance(value, torch.Tensor) else value, np.uint8)
        raw[:: mmap.PAGESIZE].tobytes()
        raw.item(-1)
        total += raw.size
    return total


def time_load(load: Loader, path: Path, size: int) -> float:
    def load_and_touch() -> object:
        values = load(path)
        if (found := touch(values)) != size:
            raise RuntimeError(f"{path} gave {found} bytes, expected {size}")
        return values

    return timed(load_and_touch)


def warm(load: Loader, path: Path, size: int) -> None:
    """Fills the page cache by running the loader, as real use would, and then reading whatever it skipped."""

    def read(path: Path) -> None:
        time_load(load, path, size)
        machine.read_through(path)

    machine.ensure_cached(path, read)


def save_samplers(tensors: Tensors, directory: Path, formats: Iterable[Format] = FORMATS) -> dict[str, Sampler]:
    return {each.name: partial(each.time_save, tensors, directory) for each in formats}


def load_samplers(
    tensors: Tensors, directory: Path, formats: Iterable[Format] = FORMATS, *, cold: bool
) -> dict[str, Sampler]:
    """For files that are saved already. Warm ones are as each format's own loader left them, starting from cold."""
    size = nbytes(tensors)

    def sample(load: Loader, path: Path) -> float:
        if cold:
            machine.evict(path)
            machine.back_free_memory(size)
        else:
            warm(load, path, size)
        return time_load(load, path, size)

    samplers: dict[str, Sampler] = {}
    for each in formats:
        path = each.path(directory)
        if not cold:
            machine.evict(path)
            for load in each.loaders.values():
                time_load(load, path, size)
        samplers |= {name: partial(sample, load, path) for name, load in each.loaders.items()}
    return samplers
