"""Sections on stores with a long history."""

import shutil
from functools import partial

import tsrdb

from . import machine, workloads
from .contenders import SAFETENSORS
from .measure import Run, cost, size
from .programs import cli, native
from .report import format_bytes
from .workloads import MIB, tiny_name


def space(run: Run) -> None:
    """The space that ten checkpoints take, before and after pruning, and that a hundred overwrites take."""
    store = run.directory / "adapters.tsr"
    base_size, adapter_size = run.scale.size(256 * MIB), run.scale.size(4 * MIB)
    base = workloads.vectors(64, base_size // 64)
    for step in range(10):
        state = {"base": base, "adapter": workloads.vectors(8, adapter_size // 8)}
        tsrdb.save(store, state, collection=f"step-{step}")

    flat = {f"{part}.{name}": array for part, arrays in state.items() for name, array in arrays.items()}
    SAFETENSORS.time_save(flat, run.directory)
    file_size = machine.disk_usage(SAFETENSORS.path(run.directory))

    def record(work: str, kept: int, goal: int) -> None:
        used, distinct = size("tsrdb", machine.disk_usage(store)), base_size + kept * adapter_size
        run.judge(work, used, size("the goal", run.scale.size(goal)), cost(1))
        files = size(SAFETENSORS.name, kept * file_size)
        run.show("memory", work, used, files, limit=size("limit: the distinct bytes", distinct))

    record(f"Disk for 10 saves: {format_bytes(base_size)} frozen, {format_bytes(adapter_size)} trained", 10, 310 * MIB)
    cli("prune", store, "step-*", "--keep-last", 1)
    record("Disk for those, after `prune --keep-last 1`", 1, 270 * MIB)

    store = run.directory / "overwritten.tsr"
    for _ in range(100):
        cli("put", store, "weight", "--dtype", "u8", "--shape", MIB, stdin=workloads.random_bytes(MIB).tobytes())
    used = size("tsrdb", machine.disk_usage(store))
    run.judge("100 overwrites of one tensor, with no `gc`", used, size("its live size", MIB), cost(3))


def commits(run: Run) -> None:
    """One-tensor commits into 1,000,000 tensors and into 1,000, and lookups after 10,000 of them."""
    many, few = run.scale.count(1_000_000), run.scale.count(1_000)
    large, small, fresh = (run.directory / f"{name}.tsr" for name in ("large", "small", "fresh"))
    tsrdb.save(large, workloads.tiny(many))
    tsrdb.save(small, workloads.tiny(few))
    shutil.copytree(large, fresh)
    for file in machine.files(fresh):
        machine.sync(file)

    rounds, batch, total = 5, run.scale.count(200), run.scale.count(10_000)
    samplers = {
        f"into {many:,}": partial(native, "commits", large, many, batch),
        f"into {few:,}": partial(native, "commits", small, few, batch),
    }
    into_many, into_few = run.interleave("One-tensor commit", samplers, rounds).values()
    run.judge(f"One-tensor commit into {many:,}", into_many, into_few, cost(2))

    native("commits", large, many, total - batch * len(into_many.samples))
    for store in (large, fresh):  # Copying and committing leave the cache in different states.
        machine.evict(store)
        native("verify", store)
    work = f"Lookup after {total:,} such commits, under `ulimit -n 256`"
    samplers = {
        "after": partial(native, "get", large, many, ulimit="-n 256"),
        "before them": partial(native, "get", fresh, many, ulimit="-n 256"),
    }
    after, before = run.interleave(work, samplers, 5).values()
    run.judge(work, after, before, cost(3))


def collections(run: Run) -> None:
    """Open one collection and save another, among 1,000 and among 10. Each holds 100 tiny tensors."""
    many = max(run.scale.count(1_000), 20)
    stores = {f"among {count:,}": run.directory / f"{count}.tsr" for count in (many, 10)}
    for count, store in zip((many, 10), stores.values(), strict=True):
        native("saves", store, "c", count)

    samplers = {name: partial(native, "open", store, "c5", tiny_name(0)) for name, store in stores.items()}
    crowded, sparse = run.interleave("Open a collection", samplers, 51).values()
    run.judge(f"Open a collection among {many:,}", crowded, sparse, cost(3))

    def save_another(name: str) -> float:
        seconds = native("saves", stores[name], "extra", 1)
        cli("drop", stores[name], "-c", "extra0")
        return seconds

    crowded, sparse = run.interleave(
        "Save a collection", {name: partial(save_another, name) for name in stores}, 21
    ).values()
    run.judge(f"Save a collection among {many:,}", crowded, sparse, cost(3))
