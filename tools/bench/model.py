"""Sections on a Llama-shaped model."""

from functools import partial
from pathlib import Path

import tsrdb

from . import machine, workloads
from .contenders import (
    BARE_MAP,
    FORMATS,
    LIMIT,
    PEERS,
    SAFETENSORS,
    TSRDB,
    Format,
    load_samplers,
    peer_loads,
    save_samplers,
    time_load,
    touch,
    warm,
)
from .measure import Run, Sampler, Series, cost, fastest, size, speed, timed
from .programs import native
from .report import format_bytes
from .workloads import GIB, MIB, Tensors, nbytes

READING = "limit: reading memory"


def _time_reading(store: Path) -> float:
    machine.ensure_cached(store, partial(native, "verify"))
    return native("read", *store.glob("*.data"))


def load(run: Run) -> None:
    """Load and touch 1 GiB: warm, verified, and cold."""
    model = workloads.llama(run.scale.size(GIB))
    for each in FORMATS:
        each.time_save(model, run.directory)
    work = f"Load and touch {format_bytes(nbytes(model))}"

    samplers = load_samplers(model, run.directory, cold=False)
    del samplers["safetensors (NumPy)"]  # It copies, and takes longer than all the others together.
    samplers[READING] = partial(_time_reading, TSRDB.path(run.directory))
    loads = run.interleave(f"{work}, warm", samplers, 11)
    verified, unverified, peers = loads["tsrdb (torch)"], loads["tsrdb (torch, unverified)"], peer_loads(loads)
    run.judge(f"{work}, warm, unverified", unverified, fastest(peers), speed(3))
    run.judge(f"{work}, warm, verified", verified, loads["safetensors (torch)"], speed(1))
    headline = f"Load {format_bytes(nbytes(model))} from"
    show = partial(run.show, "loading")
    show(f"{work}, warm, verified", verified, *peers, limit=loads[READING], headline=f"{headline} the page cache")
    show(f"{work}, warm, unverified", unverified, *peers, limit=loads[BARE_MAP])

    samplers = load_samplers(model, run.directory, cold=True)
    for variant in ("tsrdb (torch, unverified)", "tsrdb (NumPy)", "safetensors (NumPy)"):
        del samplers[variant]
    cold = run.interleave(f"{work}, cold", samplers, 5)
    verified, peers = cold["tsrdb (torch)"], peer_loads(cold)
    run.judge(f"{work}, cold, verified", verified, fastest(peers), speed(1.5))
    show(f"{work}, cold, verified", verified, *peers, limit=cold[BARE_MAP], headline=f"{headline} disk")


def save(run: Run) -> None:
    """Save 1 GiB durably, and then the next checkpoint with 1% changed."""
    model = workloads.llama(run.scale.size(GIB))
    series = run.directory / "checkpoints.tsr"
    tsrdb.save(series, model, collection="step-0")
    written, changed_bytes = Series("tsrdb", [], "B"), workloads.change_one_percent(model)

    def next_checkpoint(*, cold: bool) -> float:
        workloads.change_one_percent(model)
        if cold:
            machine.evict(series)
            machine.back_free_memory(nbytes(model))
        else:
            machine.ensure_cached(series, partial(native, "verify"))
        before = machine.bytes_written()
        seconds = timed(lambda: tsrdb.save(series, model, collection=f"step-{len(written.samples) + 1}"))
        written.samples.append(machine.bytes_written() - before)
        return seconds

    # A peer's next checkpoint is a whole save, so one trial serves both.
    work = f"Durable save of {format_bytes(nbytes(model))}"
    samplers = save_samplers(model, run.directory) | {
        "tsrdb (1% changed)": partial(next_checkpoint, cold=False),
        "tsrdb (1% changed, cold)": partial(next_checkpoint, cold=True),
    }
    saves = run.interleave(work, samplers, 3)
    run.judge(work, saves[TSRDB.name], saves[SAFETENSORS.name], speed(1))
    run.judge(work, saves[TSRDB.name], saves[LIMIT.name], speed(0.9))
    peers = [saves[peer.name] for peer in PEERS]
    run.judge("Next checkpoint, 1% changed", saves["tsrdb (1% changed)"], fastest(peers), speed(5))
    run.judge("Next checkpoint, bytes written", written, size("the payload", nbytes(model)), cost(0.02))

    show, changed = partial(run.show, "checkpointing"), "The next checkpoint, 1% changed"
    show(work, saves[TSRDB.name], *peers, limit=saves[LIMIT.name], headline=work)
    show(changed, saves["tsrdb (1% changed)"], *peers, headline=changed)
    show(f"{changed}, cold", saves["tsrdb (1% changed, cold)"], *peers)
    files = [size(peer.name, machine.disk_usage(peer.path(run.directory))) for peer in PEERS]
    show(f"{changed}: bytes written", written, *files, limit=size("limit: what changed", changed_bytes))


def verify(run: Run) -> None:
    """Verify 1 GiB, against reading the same memory on as many threads."""
    model = workloads.llama(run.scale.size(GIB))
    TSRDB.time_save(model, run.directory)
    store = TSRDB.path(run.directory)
    machine.evict(store)
    machine.ensure_cached(store, partial(native, "verify"))

    work = f"Verify {format_bytes(nbytes(model))}, warm, in C"
    samplers = {
        "tsrdb": partial(native, "verify", store),
        READING: partial(_time_reading, store),
    }
    ours, limit = run.interleave(work, samplers, 81).values()  # They differ by less than a sample's noise.
    run.judge(work, ours, limit, cost(1.1))
    run.show("loading", work, ours, limit=limit)


def _save_and_load(run: Run, model: Tensors) -> tuple[Series, Series, Series]:
    """Only one copy is on disk at a time, so that a large one fits in the page cache. It is saved once."""
    store, loader, amount = TSRDB.path(run.directory), TSRDB.loaders["tsrdb (NumPy)"], format_bytes(nbytes(model))

    def time_warm_load() -> float:
        warm(loader, store, nbytes(model))
        return time_load(loader, store, nbytes(model))

    saved = Series(f"at {amount}", [TSRDB.time_save(model, run.directory)])
    samplers: dict[str, Sampler] = {saved.name: time_warm_load, READING: partial(_time_reading, store)}
    loaded, limit = run.interleave(f"Load and touch {amount}, warm, verified", samplers, 3).values()
    machine.remove(store)
    return saved, loaded, limit


def _private_memory(each: Format, model: Tensors, directory: Path) -> Series:
    path, loader = each.path(directory), next(iter(each.loaders.values()))
    save = each.saver(model, path)
    machine.back_free_memory(nbytes(model))
    with machine.PrivatePeak() as memory:
        save()
        touch(loader(path))
    machine.remove(path)
    return size(each.name, memory.peak)


def tenfold(run: Run) -> None:
    """10 GiB against 1 GiB, in time and private memory. Needs 13 GiB of free memory."""
    unit = run.scale.size(GIB)
    pool = workloads.random_bytes(unit * 5 // 4)
    small, large = (workloads.llama(times * unit, pool) for times in (1, 10))
    small_size, large_size = format_bytes(nbytes(small)), format_bytes(nbytes(large))

    small_peak, *peers = (_private_memory(each, small, run.directory) for each in (TSRDB, *PEERS))
    large_peak = _private_memory(TSRDB, large, run.directory)
    run.show("memory", f"Private memory to save and load {small_size}", small_peak, *peers)
    run.show("memory", f"Private memory to save and load {large_size}", large_peak)
    # Checksum lists do grow, and the sampling is coarse. The allowance is under 0.05% of the added payload.
    allowance = size(f"at {small_size}, plus 4 MiB", small_peak.median + 4 * MIB)
    run.judge("Ten times the data: private memory", large_peak, allowance, cost(1))

    small_save, small_load, _ = _save_and_load(run, small)
    large_save, large_load, reading = _save_and_load(run, large)
    plain = Series(LIMIT.name, [LIMIT.time_save(large, run.directory)])
    run.judge("Ten times the data: save", large_save, small_save, cost(11))
    run.judge("Ten times the data: verified load", large_load, small_load, cost(11))
    run.show("checkpointing", f"Durable save of {large_size}", large_save, limit=plain)
    run.show("loading", f"Load and touch {large_size}, warm, verified", large_load, limit=reading)
