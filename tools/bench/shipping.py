"""The section on getting a model in training to the hosts that serve it."""

import json
import select
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import safetensors.torch
import torch

import tsrdb

from . import machine, reader, servers
from .measure import Run, Series, Trial, cost, size, speed, timed
from .programs import BIN, cli, command_line, native
from .report import format_bytes
from .servers import BUCKET, address, curl
from .training import Training, Weights
from .workloads import MIB

CACHE = Path(__file__).parents[2] / "build-env" / "bench"
LINK_RATE = 100e6
DELTA_RATE = 1.5e9
READERS = 4


class Transfer(NamedTuple):
    moved: int
    memory: int


def transfer(*args: object) -> Transfer:
    """A push or a pull that is not timed, since watching its memory takes a share of the CPU."""
    argv = command_line(BIN / "tsrdb", *args, "--json")
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process, machine.PrivatePeak(process.pid) as memory:
        output = process.communicate()[0]
    if process.returncode != 0:
        raise RuntimeError(f"{' '.join(argv)} gave {process.returncode}")
    return Transfer(json.loads(output)["transferred_bytes"], memory.peak)


def digest(weights: Weights) -> str:
    return reader.digest({name: tensor.view(torch.int16).numpy() for name, tensor in weights.items()})


def check_arrival(store: Path, expected: str) -> None:
    with tsrdb.open(store) as snapshot:
        if reader.digest(snapshot) != expected:
            raise RuntimeError(f"{store} differs from what was pushed")


def deltas(run: Run, training: Training) -> None:
    """The codec alone, on the step that changed the most values."""
    old, new, busiest = run.directory / "old", run.directory / "new", training.busiest_step()
    for file, weights in zip((old, new), islice(training.versions(), busiest - 1, None), strict=False):
        torch.cat([each.flatten() for each in weights.values()]).view(torch.int16).numpy().tofile(file)
    samplers = {verb: partial(native, f"{verb}-delta", old, new) for verb in ("make", "apply")}
    goal = Series("at 1.5 GB/s", [training.size / DELTA_RATE])
    for verb, series in run.interleave("One step's delta, on one core", samplers, 5).items():
        run.judge(f"{verb.capitalize()} one step's delta, on one core", series, goal, speed(1))
        run.show("shipping", f"{verb.capitalize()} one step's delta, on one core", series)
    machine.remove(old)
    machine.remove(new)


def first_pull(run: Run, training: Training, served: Path, url: str) -> None:
    weights = next(training.versions())
    trainer, store, copy = (run.directory / name for name in ("first.tsr", "new-host.tsr", "copy"))
    tsrdb.save(trainer, weights)
    cli("push", trainer, (served / "first").as_uri())
    safetensors.torch.save_file(weights, served / "raw")
    machine.sync(served / "raw")

    def prepare(target: Path, source: Path) -> None:
        machine.remove(target)
        for file in [source, *source.rglob("*")]:
            if file.is_file():
                machine.read_through(file)
        machine.back_free_memory(training.size)

    def time_pull() -> float:
        prepare(store, served / "first")
        return timed(lambda: cli("pull", store, f"{url}/first"))

    def time_curl() -> float:
        prepare(copy, served / "raw")
        return timed(lambda: curl("-o", copy, f"{url}/raw")) + timed(lambda: machine.sync(copy))

    work = "First pull, from nginx with no limit on the link"
    ours, limit = run.interleave(work, {"tsrdb": time_pull, "limit: curl plus sync": time_curl}, 5).values()
    check_arrival(store, digest(weights))
    run.judge(work, ours, limit, cost(1.25))
    run.show("shipping", work, ours, limit=limit)
    for path in (trainer, store, copy, served / "first", served / "raw"):
        machine.remove(path)


def going_live(run: Run, training: Training, s3_port: int) -> None:
    """From a saved checkpoint on the trainer to one that the server can map. Only tsrdb's is synced and verified."""
    trainer, server, url = run.directory / "live-trainer.tsr", run.directory / "live-server.tsr", f"s3://{BUCKET}/live"
    saved, fetched = run.directory / "saved.safetensors", run.directory / "fetched.safetensors"
    versions = training.versions()
    weights = next(versions)
    tsrdb.save(trainer, weights)
    cli("push", trainer, url)
    cli("pull", server, url)

    with servers.link(s3_port, LINK_RATE) as port:
        servers.use_s3_at(port)
        raw_url = f"{address(port)}/{BUCKET}/model.safetensors"

        def time_tsrdb() -> float:
            tsrdb.save(trainer, next(versions))
            machine.back_free_memory(training.size)
            with tsrdb.open(server) as serving, ThreadPoolExecutor() as pool:
                seconds = timed(lambda: cli("push", trainer, url))
                pulling = pool.submit(cli, "pull", server, url)
                seconds += timed(lambda: serving.wait(reader.PATIENCE))
                pulling.result()
            return seconds

        def time_safetensors() -> float:
            safetensors.torch.save_file(weights, saved)
            machine.sync(saved)
            machine.back_free_memory(2 * training.size)
            seconds = timed(lambda: curl("-T", saved, raw_url)) + timed(lambda: curl("-o", fetched, raw_url))
            machine.remove(fetched)  # Or the disk would still be writing it in the next turn.
            return seconds

        work = "A new version goes live, through S3 at 100 MB/s"
        ours, peer = run.interleave(work, {"tsrdb": time_tsrdb, "safetensors": time_safetensors}, 3).values()
    servers.use_s3_at(s3_port)
    check_arrival(server, digest(weights))
    run.judge(work, ours, peer, speed(5))
    headline = f"Ship a training step of a {format_bytes(training.size)} model, through S3 at 100 MB/s"
    run.show("shipping", work, ours, peer, headline=headline)
    for path in (trainer, server, saved):
        machine.remove(path)


def await_output(process: subprocess.Popen[str]) -> IO[str]:
    if not process.stdout or not select.select([process.stdout], [], [], reader.PATIENCE)[0]:
        raise RuntimeError(f"{process.args!r} fell silent")
    return process.stdout


def next_pull(follower: subprocess.Popen[str]) -> int:
    """The bytes that it moved. Each push waits for this, so no second line can hide in the stream's buffer."""
    return int(json.loads(await_output(follower).readline())["transferred_bytes"])


def reads_of(process: subprocess.Popen[str]) -> list[tuple[int, str]]:
    output = process.communicate(timeout=reader.PATIENCE)[0]
    if process.returncode != 0:
        raise RuntimeError(f"a reader gave {process.returncode}")
    return [(int(step), found) for step, found in map(str.split, output.splitlines())]


def judge_steps(run: Run, raw: Series, moved: dict[str, Sequence[int]]) -> None:
    run.trials.append(Trial("Moved by one step", [Series(verb, list(each), "B") for verb, each in moved.items()]))
    for verb, each in moved.items():
        run.judge(f"The largest of {len(each)} steps, in {verb}", size("tsrdb", max(each)), raw, cost(0.025))
        run.show("shipping", f"Bytes of a step's {verb}: the largest of {len(each)}", size("tsrdb", max(each)), raw)


def fleet(run: Run, training: Training) -> None:
    """A trainer overwrites `main` and pushes each step, while a server follows. Then a new host joins."""
    trainer, server, newcomer = (run.directory / f"{name}.tsr" for name in ("trainer", "server", "newcomer"))
    url, versions, digests = f"s3://{BUCKET}/fleet", training.versions(), []

    def save(step: int) -> None:
        weights = next(versions)
        tsrdb.save(trainer, weights, metadata={"step": step})
        digests.append(digest(weights))

    save(0)
    pushes = [transfer("push", trainer, url)]
    with ExitStack() as stack:
        follow = command_line(BIN / "tsrdb", "pull", server, url, "--follow", "--interval", 0.1, "--json")
        follower = stack.enter_context(servers.running(follow))
        following = stack.enter_context(machine.PrivatePeak(follower.pid))
        pulls = [next_pull(follower)]
        serve = command_line(sys.executable, "-m", reader.__name__, server, training.steps)
        readers = [stack.enter_context(servers.running(serve)) for _ in range(READERS)]
        for process in readers:
            await_output(process)
        for step in range(1, training.steps + 1):
            save(step)
            pushes.append(transfer("push", trainer, url))
            pulls.append(next_pull(follower))
        reads = [read for process in readers for read in reads_of(process)]
    joining = transfer("pull", newcomer, url)
    check_arrival(newcomer, digests[-1])

    raw = size("safetensors", len(safetensors.torch.save(next(training.versions()))))
    run.judge("First push", size("tsrdb", pushes[0].moved), raw, cost(0.68))
    run.show("shipping", "Bytes of the first push", size("tsrdb", pushes[0].moved), raw)
    judge_steps(run, raw, {"push": [each.moved for each in pushes[1:]], "pull": pulls[1:]})
    run.judge(f"A new host's pull after {training.steps} steps", size("tsrdb", joining.moved), raw, cost(1.1))
    run.show("shipping", f"Bytes of a new host's pull, after {training.steps} steps", size("tsrdb", joining.moved), raw)

    wrong = Series("tsrdb", [sum(found != digests[step] for step, found in reads)], "reads")
    work = f"Mixed or wrong versions, in {READERS} readers beside `pull --follow`"
    run.judge(work, wrong, Series("all", [len(reads)], "reads"), cost(0))
    peaks = {"push": max(each.memory for each in pushes), "pull": max(following.peak, joining.memory)}
    for verb, peak in peaks.items():
        run.judge(f"Peak private memory of {verb}", size("tsrdb", peak), size("the goal", 256 * MIB), cost(1))
        run.show("memory", f"Private memory to {verb} {format_bytes(training.size)}", size("tsrdb", peak))


def shipping(run: Run) -> None:
    """Push and pull 50 training steps of SmolLM2-135M. The first run trains them, into 1 GB of build-env."""
    training = Training(run.directory, 3, toy=True) if run.scale.quick else Training(CACHE, 50, toy=False)
    served = run.directory / "served"
    served.mkdir()
    with servers.minio(run.directory / "minio") as s3_port, servers.nginx(served) as web_port:
        servers.use_s3_at(s3_port)
        going_live(run, training, s3_port)
        first_pull(run, training, served, address(web_port))
        fleet(run, training)
    deltas(run, training)
