"""Interleaved measurements, the targets that they are held to, and the figures that the manual shows."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from . import machine
from .workloads import Scale

Unit = Literal["s", "B", "reads"]
Use = Literal["loading", "checkpointing", "lookup", "shipping", "memory", "quantizing"]
Sampler = Callable[[], float]


@dataclass
class Series:
    """Repeated measurements of one contender. Less is always better."""

    name: str
    samples: list[float]
    unit: Unit = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


def size(name: str, count: float) -> Series:
    return Series(name, [count], "B")


def fastest(series: Iterable[Series]) -> Series:
    return min(series, key=lambda one: one.median)


class Target(NamedTuple):
    """A "speed" ratio is the peer's cost over ours, and has a floor. A "cost" ratio is the inverse, with a ceiling."""

    kind: Literal["speed", "cost"]
    bound: float


def speed(at_least: float) -> Target:
    return Target("speed", at_least)


def cost(at_most: float) -> Target:
    return Target("cost", at_most)


@dataclass
class Row:
    work: str
    ours: Series
    peer: Series
    target: Target

    @property
    def ratio(self) -> float:
        if self.target.kind == "speed":
            return self.peer.median / self.ours.median
        return self.ours.median / self.peer.median

    @property
    def met(self) -> bool:
        return self.ratio >= self.target.bound if self.target.kind == "speed" else self.ratio <= self.target.bound


@dataclass
class Trial:
    """Everything that was measured side by side for one piece of work."""

    work: str
    series: list[Series]


@dataclass
class Figure:
    """A row of the performance page, and a panel of its chart. A headline is in the README too, in those words."""

    use: Use
    work: str
    ours: Series
    peers: list[Series]
    limit: Series | None
    headline: str


@dataclass
class Run:
    """What a section is given: its sizes, an empty directory, and somewhere to put results."""

    scale: Scale
    directory: Path
    rows: list[Row] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # Sentences for the summary.

    def interleave(self, work: str, samplers: Mapping[str, Sampler], rounds: int) -> dict[str, Series]:
        """Samples each contender once a round, in a new order each time, so that drift and neighbours favour none."""
        results = {name: Series(name, []) for name in samplers}
        shuffler = random.Random(work)
        for _ in range(self.scale.rounds(rounds)):
            for name in shuffler.sample(list(samplers), len(samplers)):
                results[name].samples.append(samplers[name]())
        self.trials.append(Trial(work, list(results.values())))
        return results

    def absorb(self, part: "Run") -> None:
        self.rows += part.rows
        self.trials += part.trials
        self.figures += part.figures
        self.notes += part.notes

    def judge(self, work: str, ours: Series, peer: Series, target: Target) -> None:
        self.rows.append(Row(work, ours, peer, target))

    def show(
        self, use: Use, work: str, ours: Series, *peers: Series, limit: Series | None = None, headline: str = ""
    ) -> None:
        self.figures.append(Figure(use, work, ours, list(peers), limit, headline))


def run_alone(section: Callable[[Run], None], run: Run) -> Run:
    """All that a section's own process does."""
    torch.set_num_threads(machine.threads())
    section(run)
    return run


def timed(action: Callable[[], object]) -> float:
    """The seconds that `action` takes, with the cycle collector off as in timeit. Freeing its result is not counted."""
    machine.settle_malloc()
    gc.disable()
    try:
        start = time.perf_counter()
        result = action()
        seconds = time.perf_counter() - start
        del result
        return seconds
    finally:
        gc.enable()
