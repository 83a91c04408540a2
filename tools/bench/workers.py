"""The section on several workers that load one model on one host."""

import multiprocessing
import os
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import tsrdb

from . import machine, workloads
from .contenders import SAFETENSORS, TSRDB, time_load, warm
from .measure import Run, Sampler, Series, cost, speed
from .report import format_bytes
from .workloads import GIB, nbytes


def _load_once(path: Path) -> Any:
    return tsrdb.load(path, framework="torch", verify="once").values()


def _work(store: Path, verify: Any, start: Any, results: Any) -> None:
    start.wait()
    before = time.process_time()
    state = tsrdb.load(store, verify=verify)
    results.put(time.process_time() - before)
    del state


def _cpu_of_workers(store: Path, count: int, verify: Any) -> float:
    """The CPU time of so many loads that start together, each in a process of its own."""
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(count), context.Queue()
    workers = [context.Process(target=_work, args=(store, verify, start, results)) for _ in range(count)]
    for worker in workers:
        worker.start()
    seconds: float = sum(results.get(timeout=300) for _ in workers)
    for worker in workers:
        worker.join()
    return seconds


def verify_once(run: Run) -> None:
    """Workers that share one check of 1 GiB: the first, a later one, and eight together."""
    model = workloads.llama(run.scale.size(GIB))
    size = nbytes(model)
    receipts = run.directory / "receipts"
    os.environ["TSRDB_RECEIPTS"] = str(receipts)
    store, file = TSRDB.path(run.directory), SAFETENSORS.path(run.directory)
    verified, peer = TSRDB.loaders["tsrdb (torch)"], SAFETENSORS.loaders["safetensors (torch)"]
    for each in (TSRDB, SAFETENSORS):
        each.time_save(model, run.directory)
        machine.evict(each.path(run.directory))
    del model

    def load(loader: Any, path: Path) -> float:
        warm(loader, path, size)
        return time_load(loader, path, size)

    def forget() -> None:
        warm(verified, store, size)
        shutil.rmtree(receipts, ignore_errors=True)

    def first() -> float:
        forget()
        return time_load(_load_once, store, size)

    def later() -> float:
        load(_load_once, store)
        return time_load(_load_once, store, size)

    def together(count: int, verify: Any) -> float:
        forget()
        return _cpu_of_workers(store, count, verify)

    def hashing(count: int, verify: Any) -> float:
        """What is left of their CPU time without that of as many later workers, who map the pages and hash nothing."""
        total = together(count, verify)
        load(_load_once, store)
        return total - _cpu_of_workers(store, count, "once")

    work = f"Load and touch {format_bytes(size)}, warm, verified once"
    samplers: dict[str, Sampler] = {
        "a later worker": later,
        "the first worker": first,
        "verify=True": partial(load, verified, store),
        "safetensors (torch)": partial(load, peer, file),
    }
    loads = run.interleave(work, samplers, 11)
    run.judge(f"{work}: a later worker", loads["a later worker"], loads["safetensors (torch)"], speed(3))
    run.judge(f"{work}: the first worker", loads["the first worker"], loads["verify=True"], cost(1.1))
    amount, once = format_bytes(size), '`verify="once"`'
    ours, theirs = loads["a later worker"], loads["safetensors (torch)"]
    headline = f"Load {amount} in a later worker, with {once}"
    run.show("loading", f"{amount}, warm, {once}: a later worker", ours, theirs, headline=headline)

    work = f"CPU time of 8 workers that load {format_bytes(size)} together, verified once"
    samplers = {
        "8 workers": partial(together, 8, "once"),
        "1 worker": partial(together, 1, True),
        "8 workers, verify=True": partial(together, 8, True),
    }
    times = run.interleave(work, samplers, 5)
    limit = Series("limit: one worker", times["1 worker"].samples)
    work = f"{amount}, {once}: CPU time of 8 workers together"
    run.show("loading", work, times["8 workers"], times["8 workers, verify=True"], limit=limit)

    work = f"CPU time that 8 workers spend on hashing {amount} together, verified once"
    times = run.interleave(work, {"8 workers": partial(hashing, 8, "once"), "1 worker": partial(hashing, 1, True)}, 7)
    run.judge(work, times["8 workers"], times["1 worker"], cost(1.5))
