"""Collections to and from a remote: S3, a directory or a web server."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from tsrdb import _core, _paths
from tsrdb._progress import Callback, Progress, log_remarks, reporting
from tsrdb._snapshot import StrPath


@dataclass(frozen=True)
class Transfer:
    transferred_bytes: int
    """Sent and received, retries included."""
    logical_bytes: int
    """The sum of the tensors' payloads."""
    tensors: int
    generation: int
    """That of the destination collection, afterwards."""
    changed: bool
    """False if the destination was already equal."""


class Event(Protocol):
    def is_set(self) -> bool: ...


class _StoppedError(Exception):
    pass


def open_remote(url: str) -> _core.Remote:
    if not _paths.is_url(url):  # Nothing is repeated, since it may hold a password.
        raise ValueError(
            "expected the store first, and then a URL: s3://BUCKET/PREFIX, file:///PATH or, to pull, https://..."
        )
    return _core.Remote(os.fsencode(url))


def _watching(report: Callback | None, stop: Event | None = None) -> Callback | None:
    """While it only waits, the library reports zeros."""

    def watch(done: int, total: int) -> None:
        if stop is not None and stop.is_set():
            raise _StoppedError
        if report and (done or total):
            report(done, total)

    return None if report is None and stop is None else watch


def push(
    path: StrPath,
    url: str,
    collection: str = "main",
    *,
    to: str | None = None,
    resend: bool = False,
    progress: Progress = False,
) -> Transfer:
    """Replaces the remote's collection `to` (by default, of the same name), all or nothing, as `tsrdb push` does.

    It creates the remote if need be, and sends only what that lacks. `resend` sends all, which heals damage there.
    """
    remote = open_remote(url)
    snapshot = _core.Store(os.fsencode(path)).snapshot(collection, True)
    with reporting(progress, "pushing") as report:
        return Transfer(*remote.push(snapshot, to, False, resend, _watching(report)))


def pull(
    path: StrPath,
    url: str,
    collection: str = "main",
    *,
    to: str | None = None,
    glob: str | None = None,
    follow: bool | Callable[[Transfer], object] = False,
    interval: float = 1.0,
    stop: Event | None = None,
    progress: Progress = False,
) -> Transfer:
    """Replaces the store's collection `to` (by default, of the same name) with the remote's, as `tsrdb pull` does.

    It creates the store if need be, and commits once all is verified. `glob` takes only the tensors that match.

    With `follow` it goes on: it asks every `interval` seconds, pulls each change, and logs the failures that it will
    try again. If `follow` is a function, that hears of each change. It ends when the function returns False, or the
    event `stop` is set, and returns the last change.
    """
    remote, store = open_remote(url), os.fsencode(_paths.absolute(path))
    if not 0.001 <= interval <= 1e6:
        raise ValueError(f"interval must be from 0.001 to 1000000 seconds, found {interval}")
    if stop is not None and not follow:
        raise ValueError("stop needs follow")
    last, last_failure = Transfer(0, 0, 0, 0, False), None

    def visit(outcome: tuple[int, int, int, int, bool] | str) -> bool:
        nonlocal last, last_failure
        if isinstance(outcome, str):
            if outcome != last_failure:
                log_remarks([f"{outcome}; trying again"])
            last_failure = outcome
            return True
        last, last_failure = Transfer(*outcome), None
        return not callable(follow) or follow(last) is not False

    with reporting(progress, "pulling") as report, suppress(_StoppedError):
        if not follow:
            return Transfer(*remote.pull(store, collection, to, glob, _watching(report)))
        remote.follow(store, collection, to, glob, _watching(report, stop), round(interval * 1000), visit)
    return last
