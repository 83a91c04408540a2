"""A Llama-shaped model on its way to a CUDA device and back, beside the link itself."""

import importlib
import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

import tsrdb

from . import machine, workloads
from .measure import Run, Sampler, speed, timed
from .report import format_bytes
from .workloads import GIB

Model = dict[str, torch.Tensor]

LINK = "limit: the pinned link"
ROUNDS = 7


def timed_on_gpu(action: Callable[[], object]) -> float:
    """Counts torch's allocations, and all the work that `action` queues."""

    def finished() -> object:
        result = action()
        torch.cuda.synchronize()
        return result

    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    return timed(finished)


def link_samplers(size: int) -> tuple[Sampler, Sampler]:
    """The seconds that `size` bytes would take, up and down, at the speed of one copy of up to 1 GiB."""
    pinned = torch.empty(min(size, GIB), dtype=torch.uint8, pin_memory=True)
    on_gpu = torch.empty(len(pinned), dtype=torch.uint8, device="cuda")

    def sample(to: torch.Tensor, source: torch.Tensor) -> float:
        return timed_on_gpu(lambda: to.copy_(source, non_blocking=True)) * size / len(pinned)

    return partial(sample, on_gpu, pinned), partial(sample, pinned, on_gpu)


def load_with_instanttensor(file: Path) -> Model:
    library = importlib.import_module("instanttensor")
    with library.safe_open(str(file), framework="pt", device=0, backend=library.BackendPolicy.BUFFERED) as opened:
        return dict(opened.tensors())


def loads(run: Run, model: Model, store: Path, up: Sampler, work: str) -> None:
    file = run.directory / "model.safetensors"
    safetensors.torch.save_file(model, file)
    machine.sync(file)
    contenders: dict[str, Callable[[], object]] = {
        "tsrdb": partial(tsrdb.load, store, framework="torch", device="cuda"),
        "tsrdb, into tensors that exist": lambda: tsrdb.open(store).load_into(model),
        "safetensors": partial(safetensors.torch.load_file, file, device="cuda"),
    }
    targets = {LINK: 0.8, "safetensors": 5}
    if importlib.util.find_spec("instanttensor"):
        contenders["InstantTensor"], targets["InstantTensor"] = partial(load_with_instanttensor, file), 1.5
    else:
        run.notes.append("InstantTensor is not installed, so the GPU load was not compared with it.")
    for path in (store, file):
        machine.ensure_cached(path)
    samplers: dict[str, Sampler] = {name: partial(timed_on_gpu, action) for name, action in contenders.items()}
    results = run.interleave(work, {**samplers, LINK: up}, ROUNDS)
    for peer, bound in targets.items():
        run.judge(work, results["tsrdb"], results[peer], speed(bound))


def saves(run: Run, model: Model, store: Path, down: Sampler, amount: str) -> None:
    work = f"Save {amount} from the GPU, unchanged"
    results = run.interleave(
        work, {"tsrdb": lambda: timed_on_gpu(partial(tsrdb.save, store, model)), LINK: down}, ROUNDS
    )
    run.judge(work, results["tsrdb"], results[LINK], speed(0.25))

    steps = itertools.count()
    with tsrdb.CheckpointManager(store) as manager:

        def pause() -> float:
            seconds = timed_on_gpu(partial(manager.save, next(steps), model, background=True))
            manager.wait()
            return seconds

        work = f"Pause for a background save of {amount} from the GPU"
        results = run.interleave(work, {"tsrdb": pause, LINK: down}, ROUNDS)
    run.judge(work, results["tsrdb"], results[LINK], speed(0.5))


def transfers(run: Run) -> None:
    """Load 4 GiB into a CUDA device, save it from there, and compare it in place."""
    if not torch.cuda.is_available():
        cause = "torch finds no CUDA device" if torch.version.cuda else "this torch was built without CUDA"
        run.notes.append(f"No GPU was measured: {cause}.")
        return
    run.notes.append(f"GPU: {torch.cuda.get_device_name()}.")
    shapes = workloads.llama_shapes(run.scale.size(4 * GIB))
    model = {name: torch.randn(shape, dtype=torch.bfloat16, device="cuda") for name, shape in shapes.items()}
    size, store = sum(tensor.nbytes for tensor in model.values()), run.directory / "model.tsr"
    tsrdb.save(store, model)
    up, down = link_samplers(size)
    amount = format_bytes(size)

    loads(run, model, store, up, f"Load {amount} into the GPU, warm, verified")
    saves(run, model, store, down, amount)
    compare = partial(timed_on_gpu, partial(tsrdb.open(store).compare, model))
    run.interleave(f"Compare {amount} in GPU memory with its checksums", {"tsrdb": compare}, ROUNDS)
