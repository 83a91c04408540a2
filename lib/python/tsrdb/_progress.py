"""What long operations tell the user: progress, and remarks."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tsrdb._errors import in_python_terms

Callback = Callable[[int, int], object]
Progress = bool | Callback | None


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


class _Bar:
    _WIDTH = 24

    def __init__(self, label: str) -> None:
        self._label = label
        self._start = time.monotonic()
        self._drawn = 0

    def __call__(self, done: int, total: int) -> None:
        amount = _size(done)
        if total:
            filled = "#" * (self._WIDTH * min(done, total) // total)
            amount = f"[{filled:<{self._WIDTH}}] {amount} of {_size(total)}"
        line = f"{self._label} {amount}, {_size(done / max(time.monotonic() - self._start, 1e-3))}/s"
        print(f"\r{line:<{self._drawn}}", end="", file=sys.stderr, flush=True)
        self._drawn = len(line)

    def finish(self) -> None:
        if self._drawn:
            print(file=sys.stderr)


@contextmanager
def reporting(progress: Progress, label: str) -> Iterator[Callback | None]:
    """Turns a `progress` argument into a callback for the library. True draws a bar on stderr."""
    if callable(progress):
        yield progress
    elif progress:
        bar = _Bar(label)
        try:
            yield bar
        finally:
            bar.finish()
    else:
        yield None


def with_total(progress: Callback | None, total: int) -> Callback | None:
    """For a transaction, which counts the bytes that it has been given but cannot know how many will come."""
    return (lambda done, _: progress(min(done, total), total)) if progress else None


def log_remarks(remarks: Iterable[str]) -> None:
    for remark in remarks:
        import logging  # Slow to import, and seldom needed.

        logging.getLogger("tsrdb").warning("%s", in_python_terms(remark))
