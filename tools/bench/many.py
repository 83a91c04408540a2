"""Sections on many tensors."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import ztensor

import tsrdb

from . import machine, workloads
from .contenders import FORMATS, LMDB, SAFETENSORS, TSRDB, ZTENSOR, load_samplers, open_lmdb, save_samplers
from .measure import Run, Series, Trial, cost, size, speed, timed
from .programs import native
from .workloads import Array, Tensors, nbytes, tiny_name

Reader = Callable[[str], Array]

BATCH = 1000
BLOCK_BYTES = 256 << 10


def _open_tsrdb(path: Path) -> Reader:
    return tsrdb.open(path).__getitem__


def _open_safetensors(path: Path) -> Reader:
    file: Any = safetensors.safe_open(path, "numpy")
    read: Reader = file.get_tensor
    return read


def _open_ztensor(path: Path) -> Reader:
    source: Any = ztensor.open(str(path))
    return lambda name: np.from_dlpack(source[name])


def _open_lmdb(path: Path) -> Reader:
    txn = open_lmdb(path).begin(buffers=True)
    return lambda name: np.frombuffer(txn.get(name.encode()), np.float32)


# torch.load and gguf are left out: to give one tensor they build them all, which takes minutes here.
OPENERS = ((TSRDB, _open_tsrdb), (SAFETENSORS, _open_safetensors), (ZTENSOR, _open_ztensor), (LMDB, _open_lmdb))


def _time_open(open_file: Callable[[Path], Reader], path: Path, name: str, expected: bytes) -> float:
    def open_and_read() -> Reader:
        read = open_file(path)
        if read(name).tobytes() != expected:
            raise RuntimeError(f"{path} gave the wrong values for {name}")
        return read

    return timed(open_and_read)


def _time_lookups(read: Reader, count: int, chooser: random.Random) -> float:
    """Draws new names each time, so that no contender gains from remembering them."""
    names = [tiny_name(index) for index in chooser.choices(range(count), k=count // 50)]

    def look_up() -> None:
        for name in names:
            read(name)

    return timed(look_up) / len(names)


def _open_in_python(run: Run, tensors: Tensors) -> None:
    name = tiny_name(len(tensors) // 2)
    samplers = {}
    for each, open_file in OPENERS:
        each.time_save(tensors, run.directory)
        machine.read_through(each.path(run.directory))
        samplers[each.name] = partial(_time_open, open_file, each.path(run.directory), name, tensors[name].tobytes())
    work = f"Open and read one of {len(tensors):,}"
    opens = run.interleave(work, samplers, 5, chart=True)
    run.judge(work, opens[TSRDB.name], opens[SAFETENSORS.name], speed(100))


def _look_up_in_python(run: Run, count: int) -> None:
    samplers = {
        each.name: partial(_time_lookups, open_file(each.path(run.directory)), count, random.Random(1))
        for each, open_file in OPENERS
    }
    for warm_up in samplers.values():
        warm_up()
    work = f"Random lookup among {count:,}, in Python"
    lookups = run.interleave(work, samplers, 21, chart=True)
    run.judge(work, lookups[TSRDB.name], lookups[SAFETENSORS.name], speed(2))


def _time_batches(read_many: Callable[[list[str]], object], count: int, chooser: random.Random) -> float:
    batches = [[tiny_name(index) for index in chooser.choices(range(count), k=BATCH)] for _ in range(20)]

    def look_up() -> None:
        for names in batches:
            read_many(names)

    return timed(look_up) / (BATCH * len(batches))


def _look_up_batches_in_python(run: Run, count: int) -> None:
    read = _open_safetensors(SAFETENSORS.path(run.directory))
    readers: dict[str, Callable[[list[str]], object]] = {
        TSRDB.name: tsrdb.open(TSRDB.path(run.directory)).get_many,
        SAFETENSORS.name: lambda names: list(map(read, names)),
    }
    samplers = {name: partial(_time_batches, each, count, random.Random(2)) for name, each in readers.items()}
    for warm_up in samplers.values():
        warm_up()
    work = f"Lookup in batches of {BATCH:,} among {count:,}, in Python, per name"
    lookups = run.interleave(work, samplers, 21)
    run.judge(work, lookups[TSRDB.name], lookups[SAFETENSORS.name], speed(4))


def _look_up_in_c(run: Run, count: int) -> None:
    store, database = TSRDB.path(run.directory), run.directory / "like-the-index.lmdb"
    native("lmdb-fill", database, count, sum(index.stat().st_size for index in store.glob("*.index")))

    work = f"Random lookup among {count:,}, in C"
    samplers = {
        "tsrdb (find)": partial(native, "find", store, count),
        "tsrdb (get)": partial(native, "get", store, count),
        "tsrdb (get_many)": partial(native, "get-many", store, count),
        "bare mdb_get": partial(native, "lmdb-get", database, count),
    }
    find, get, get_many, bare = run.interleave(work, samplers, 15).values()
    run.judge(f"{work}: the header", find, bare, cost(1.5))
    run.judge(f"{work}: the verified values", get, bare, cost(1.5))
    batched = f"Lookup in batches of {BATCH:,} among {count:,}, in C, verified, per name"
    run.judge(batched, get_many, Series("the goal", [1e-6]), cost(1))
    run.judge(f"{batched}, beside a loop", get_many, bare, speed(1.5))

    work = f"Verified open of {count:,} and one lookup, in C"
    opens = run.interleave(work, {"tsrdb": partial(native, "open", store, "main", tiny_name(count // 2))}, 15)
    run.judge(work, opens["tsrdb"], Series("the goal", [0.015]), cost(1))


def lookup(run: Run) -> None:
    """Open 100,000 and 1,000,000 tiny tensors, and look them up at random, in Python and in C."""
    million = run.scale.count(1_000_000)
    for count in (million // 10, million):
        _open_in_python(run, workloads.tiny(count))
    _look_up_in_python(run, million)
    _look_up_batches_in_python(run, million)
    _look_up_in_c(run, million)


def _time_rows(take: Callable[[Array], object], count: int, chooser: np.random.Generator) -> float:
    batches = chooser.integers(count, size=(50, BATCH))

    def take_all() -> None:
        for batch in batches:
            take(batch)

    return timed(take_all) / len(batches)


def _take_rows(run: Run, store: Path, table: Array) -> None:
    table.tofile(raw := run.directory / "table.raw")
    view = tsrdb.open(store).view("table")
    view.numpy()
    takers: dict[str, Callable[[Array], object]] = {
        TSRDB.name: view.take,
        "NumPy memmap": np.memmap(raw, table.dtype, "r", shape=table.shape).__getitem__,
    }
    for take in takers.values():
        take(np.arange(0, len(table), 4))  # Maps every page.
    samplers = {name: partial(_time_rows, take, len(table), np.random.default_rng(1)) for name, take in takers.items()}
    work = f"Take {BATCH:,} of {len(table):,} rows of {table[0].nbytes} bytes, once verified"
    ours, theirs = run.interleave(work, samplers, 21).values()
    run.judge(work, ours, theirs, speed(1))


def _slice_cold(run: Run, store: Path, table: Array) -> None:
    begin, end = len(table) // 4, len(table) // 2
    machine.evict(store)
    with tsrdb.open(store) as snapshot:
        view = snapshot.view("table")
        before = machine.bytes_read()
        view[begin:end].numpy()
        read = machine.bytes_read() - before
    blocks = -(-table[:end].nbytes // BLOCK_BYTES) - table[:begin].nbytes // BLOCK_BYTES
    work = f"Bytes read for a cold quarter of {table.nbytes >> 20} MiB"
    run.judge(work, size(TSRDB.name, read), size("its blocks", blocks * BLOCK_BYTES), cost(1.1))


def rows(run: Run) -> None:
    """Slice a cold table of 512 MiB, and take random rows of it."""
    count = run.scale.count(1 << 20)
    table = workloads.random_bytes(count * 512).view(np.float32).reshape(count, -1)
    tsrdb.save(store := run.directory / "table.tsr", {"table": table})
    _slice_cold(run, store, table)
    _take_rows(run, store, table)


def small(run: Run) -> None:
    """Save and load 50,000 tensors of 10 KB, and the space that they take."""
    tensors = workloads.vectors(run.scale.count(50_000), workloads.SMALL_BYTES)
    what = f"{len(tensors):,} tensors of 10 KB"

    saves = run.interleave(f"Durable save of {what}", save_samplers(tensors, run.directory), 3, chart=True)
    run.judge(f"Durable save of {what}", saves[TSRDB.name], saves[SAFETENSORS.name], speed(1))

    work = f"Load and touch {what}, warm"
    loads = run.interleave(work, load_samplers(tensors, run.directory, cold=False), 3, chart=True)
    for framework in ("NumPy", "torch"):
        ours, theirs = loads[f"tsrdb ({framework})"], loads[f"safetensors ({framework})"]
        run.judge(f"{work}, verified, as {framework}", ours, theirs, speed(1))

    sizes = {each.name: size(each.name, machine.disk_usage(each.path(run.directory))) for each in FORMATS}
    run.trials.append(Trial(f"Space for {what}", list(sizes.values())))
    run.judge(f"Space for {what}", sizes[TSRDB.name], size("the payload", nbytes(tensors)), cost(1.03))
