"""Sections on a Llama-shaped model."""

from functools import partial
from pathlib import Path

import tsrdb

from . import machine, workloads
from .contenders import (
    FORMATS,
    LIMIT,
    PEERS,
    SAFETENSORS,
    TSRDB,
    load_samplers,
    peer_loads,
    save_samplers,
    time_load,
    touch,
    warm,
)
from .measure import Run, Series, Trial, cost, fastest, size, speed, timed
from .programs import native
from .report import format_bytes
from .workloads import GIB, MIB, Tensors, nbytes


def load(run: Run) -> None:
    """Load and touch 1 GiB: warm, verified, and cold."""
    model = workloads.llama(run.scale.size(GIB))
    for each in FORMATS:
        each.time_save(model, run.directory)
    work = f"Load and touch {format_bytes(nbytes(model))}"

    loads = run.interleave(f"{work}, warm", load_samplers(model, run.directory, cold=False), 15, chart=True)
    run.judge(f"{work}, warm, unverified", loads["tsrdb (torch, unverified)"], fastest(peer_loads(loads)), speed(3))
    run.judge(f"{work}, warm, verified", loads["tsrdb (torch)"], fastest(peer_loads(loads, [SAFETENSORS])), speed(1))

    samplers = load_samplers(model, run.directory, cold=True)
    samplers = {name: sampler for name, sampler in samplers.items() if "unverified" not in name}
    cold = run.interleave(f"{work}, cold", samplers, 9, chart=True)
    run.judge(f"{work}, cold, verified", cold["tsrdb (torch)"], fastest(peer_loads(cold)), speed(1.5))


def save(run: Run) -> None:
    """Save 1 GiB durably, and then the next checkpoint with 1% changed."""
    model = workloads.llama(run.scale.size(GIB))
    series = run.directory / "checkpoints.tsr"
    tsrdb.save(series, model, collection="step-0")
    written = Series("tsrdb", [], "B")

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
    saves = run.interleave(work, samplers, 9, chart=True)
    run.judge(work, saves[TSRDB.name], saves[SAFETENSORS.name], speed(1))
    run.judge(work, saves[TSRDB.name], saves[LIMIT.name], speed(0.9))
    best_peer = fastest(saves[peer.name] for peer in PEERS)
    run.judge("Next checkpoint, 1% changed", saves["tsrdb (1% changed)"], best_peer, speed(5))
    run.judge("Next checkpoint, bytes written", written, size("the payload", nbytes(model)), cost(0.02))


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
        "limit: reading memory": partial(native, "read", *store.glob("*.data")),
    }
    ours, limit = run.interleave(work, samplers, 15).values()
    run.judge(work, ours, limit, speed(0.8))


def _save_and_load(model: Tensors, directory: Path) -> dict[str, float]:
    """One sample of each kind. Only one copy is on disk at a time, so that a large one fits in the page cache."""
    store = TSRDB.path(directory)
    loader = TSRDB.loaders["tsrdb (NumPy)"]
    samples = {"save": TSRDB.time_save(model, directory)}
    warm(loader, store, nbytes(model))
    samples["verified load"] = time_load(loader, store, nbytes(model))
    machine.remove(store)
    samples[LIMIT.name] = LIMIT.time_save(model, directory)
    machine.remove(LIMIT.path(directory))
    return samples


def _private_memory(model: Tensors, directory: Path) -> Series:
    store = TSRDB.path(directory)
    with machine.PrivatePeak() as memory:
        tsrdb.save(store, model)
        touch(tsrdb.load(store).values())
    machine.remove(store)
    return size(f"at {format_bytes(nbytes(model))}", memory.peak)


def tenfold(run: Run) -> None:
    """10 GiB against 1 GiB, in time and private memory. Needs 13 GiB of free memory."""
    unit = run.scale.size(GIB)
    pool = workloads.random_bytes(unit * 5 // 4)
    models = [workloads.llama(times * unit, pool) for times in (10, 1)]
    peaks = [_private_memory(model, run.directory) for model in models]
    rounds = [[_save_and_load(model, run.directory) for model in models] for _ in range(run.scale.rounds(5))]

    def both_sizes(kind: str) -> list[Series]:
        pair = [
            Series(f"at {format_bytes(nbytes(model))}", [samples[i][kind] for samples in rounds])
            for i, model in enumerate(models)
        ]
        run.trials.append(Trial(f"Ten times the data: {kind}", pair))
        return pair

    for kind in ("save", "verified load"):
        large, small = both_sizes(kind)
        run.judge(f"Ten times the data: {kind}", large, small, cost(11))
    both_sizes(LIMIT.name)

    large, small = peaks
    run.trials.append(Trial("Ten times the data: private memory", peaks))
    # Checksum lists do grow, and the sampling is coarse. The allowance is under 0.05% of the added payload.
    allowance = size(f"{small.name}, plus 4 MiB", small.median + 4 * MIB)
    run.judge("Ten times the data: private memory", large, allowance, cost(1))
