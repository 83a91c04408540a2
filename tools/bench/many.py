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
from .contenders import (
    BARE_MAP,
    LIMIT,
    LMDB,
    SAFETENSORS,
    TSRDB,
    ZTENSOR,
    Format,
    load_samplers,
    open_lmdb,
    save_samplers,
)
from .measure import Run, Series, cost, size, speed, timed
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
OPENERS = ((TSRDB, _open_tsrdb), (SAFETENSORS, _open_safetensors), (LMDB, _open_lmdb))
IN_MEMORY = "limit: a dict in memory"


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


def _open_in_python(run: Run, tensors: Tensors, *more: tuple[Format, Callable[[Path], Reader]]) -> None:
    name = tiny_name(len(tensors) // 2)
    samplers = {}
    for each, open_file in (*OPENERS, *more):
        each.time_save(tensors, run.directory)
        machine.read_through(each.path(run.directory))
        samplers[each.name] = partial(_time_open, open_file, each.path(run.directory), name, tensors[name].tobytes())
    work = f"Open and read one of {len(tensors):,}"
    opens = run.interleave(work, samplers, 3)
    run.judge(work, opens[TSRDB.name], opens[SAFETENSORS.name], speed(100))
    run.show("lookup", work, *opens.values(), headline="" if more else f"{work} tensors")


def _look_up_in_python(run: Run, readers: dict[str, Reader], count: int) -> None:
    samplers = {name: partial(_time_lookups, read, count, random.Random(1)) for name, read in readers.items()}
    for warm_up in samplers.values():
        warm_up()
    work = f"Random lookup among {count:,}, in Python"
    lookups = run.interleave(work, samplers, 15)
    run.judge(work, lookups[TSRDB.name], lookups[SAFETENSORS.name], speed(2))
    limit = lookups.pop(IN_MEMORY)
    run.show("lookup", work, *lookups.values(), limit=limit)


def _time_batches(read_many: Callable[[list[str]], object], count: int, chooser: random.Random) -> float:
    batches = [[tiny_name(index) for index in chooser.choices(range(count), k=BATCH)] for _ in range(20)]

    def look_up() -> None:
        for names in batches:
            read_many(names)

    return timed(look_up) / (BATCH * len(batches))


def _look_up_batches_in_python(run: Run, readers: dict[str, Reader], count: int) -> None:
    def loop(read: Reader) -> Callable[[list[str]], object]:
        return lambda names: list(map(read, names))

    batched = {name: loop(read) for name, read in readers.items()}
    batched[TSRDB.name] = tsrdb.open(TSRDB.path(run.directory)).get_many
    samplers = {name: partial(_time_batches, each, count, random.Random(2)) for name, each in batched.items()}
    for warm_up in samplers.values():
        warm_up()
    work = f"Lookup in batches of {BATCH:,} among {count:,}, in Python, per name"
    lookups = run.interleave(work, samplers, 15)
    run.judge(work, lookups[TSRDB.name], lookups[SAFETENSORS.name], speed(4))
    limit = lookups.pop(IN_MEMORY)
    run.show("lookup", f"`get_many` of {BATCH:,} in Python, per name", *lookups.values(), limit=limit)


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
    find, get, get_many, bare = run.interleave(work, samplers, 7).values()
    run.judge(f"{work}: the header", find, bare, cost(1.5))
    run.judge(f"{work}: the verified values", get, bare, cost(1.5))
    batched = f"Lookup in batches of {BATCH:,} among {count:,}, in C, verified, per name"
    run.judge(batched, get_many, Series("the goal", [1e-6]), cost(1))
    run.judge(f"{batched}, beside a loop", get_many, bare, speed(1.5))
    run.show("lookup", f"{work}: the header", find, bare)
    run.show("lookup", f"{work}: the values", get, bare)
    run.show("lookup", f"`get_many` of {BATCH:,} in C, per name", get_many, bare)

    work = f"Verified open of {count:,} and one lookup, in C"
    opens = run.interleave(work, {"tsrdb": partial(native, "open", store, "main", tiny_name(count // 2))}, 15)
    run.judge(work, opens["tsrdb"], Series("the goal", [0.015]), cost(1))
    run.show("lookup", f"Open and read one of {count:,}, in C", opens["tsrdb"])


def lookup(run: Run) -> None:
    """Open 100,000 and 1,000,000 tiny tensors, and look them up at random, in Python and in C."""
    million = run.scale.count(1_000_000)
    _open_in_python(run, workloads.tiny(million // 10), (ZTENSOR, _open_ztensor))  # It pads a million to 4 GB.
    _open_in_python(run, tensors := workloads.tiny(million))
    readers = {each.name: open_file(each.path(run.directory)) for each, open_file in OPENERS}
    readers[IN_MEMORY] = tensors.__getitem__
    _look_up_in_python(run, readers, million)
    _look_up_batches_in_python(run, readers, million)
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
    run.show("lookup", f"`take` {BATCH:,} of {len(table):,} rows, once verified", ours, theirs)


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
    run.show("lookup", work, size(TSRDB.name, read), limit=size("limit: the slice", table[begin:end].nbytes))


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

    peers = (SAFETENSORS, ZTENSOR, LMDB)  # torch.save and gguf take far longer than these.
    formats = (TSRDB, *peers, LIMIT)

    work = f"Durable save of {what}"
    saves = run.interleave(work, save_samplers(tensors, run.directory, formats), 3)
    run.judge(work, saves[TSRDB.name], saves[SAFETENSORS.name], speed(1))
    limit = saves.pop(LIMIT.name)
    run.show("checkpointing", work, *saves.values(), limit=limit)

    work = f"Load and touch {what}, warm"
    loads = run.interleave(work, load_samplers(tensors, run.directory, formats, cold=False), 3)
    for framework, others in (("NumPy", [loads[ZTENSOR.name], loads[LMDB.name]]), ("torch", [])):
        ours, theirs = loads[f"tsrdb ({framework})"], loads[f"safetensors ({framework})"]
        run.judge(f"{work}, verified, as {framework}", ours, theirs, speed(1))
        run.show("loading", f"{what}, warm, verified, as {framework}", ours, theirs, *others, limit=loads[BARE_MAP])

    sizes = [size(each.name, machine.disk_usage(each.path(run.directory))) for each in (TSRDB, *peers)]
    payload = size("limit: the payload", nbytes(tensors))
    run.judge(f"Space for {what}", sizes[0], payload, cost(1.03))
    run.show("memory", f"Disk for {what}", *sizes, limit=payload)
