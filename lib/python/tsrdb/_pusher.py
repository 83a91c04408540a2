"""Pushes a store's collections to a remote in the background, in the order in which they were saved."""

import errno
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tsrdb import _core, _store
from tsrdb._errors import CorruptionError, NotFoundError
from tsrdb._progress import log_remarks
from tsrdb._transfer import open_remote

THREAD_NAME = "tsrdb-push"


@dataclass
class _Round:
    process: int = field(default_factory=os.getpid)
    started: bool = False
    finished: bool = False

    def is_pending(self) -> bool:
        return not self.finished and self.process == os.getpid()  # A forked child has no such thread.

    def wait(self) -> None:
        while self.is_pending():
            time.sleep(0.002)


class Pusher:
    """Works in rounds, one at a time, of which each pushes all that is due and then calls `prune` with the URL.

    It takes no lock, since a signal handler may save and wait while its thread is anywhere in here.
    """

    def __init__(self, path: str, url: str, is_ours: Callable[[str], object], prune: Callable[[str], None]) -> None:
        self._path, self.url, self._is_ours, self._prune = path, url, is_ours, prune
        self._shown_url = open_remote(url).url()
        self._due: dict[str, bool] = {}  # Each collection that has changed, to whether it was saved or only edited.
        self._caught_up = False
        self._latest = _Round(started=True, finished=True)
        self._failure: BaseException | None = None

    def schedule(self, collection: str, *, saved: bool) -> None:
        self._mark(collection, saved)
        previous = self._latest
        if previous.is_pending() and not previous.started:
            return
        current = _Round()
        thread = threading.Thread(target=self._run, args=(previous, current), name=THREAD_NAME, daemon=False)
        in_background = threading.main_thread().is_alive()  # Or else Python would not wait for the thread.
        try:
            if in_background:
                thread.start()
        except RuntimeError:  # There are too many threads, or Python is shutting down.
            in_background = False
        self._latest = current
        if not in_background:
            self._run(previous, current)

    def wait(self) -> None:
        """Waits until nothing is being pushed. Raises, once, the failure of the last round."""
        latest = self._latest
        latest.wait()
        failure, self._failure = self._failure, None
        if failure is not None and latest.process == os.getpid():
            raise failure

    def _mark(self, collection: str, saved: bool) -> None:
        if saved:
            self._due[collection] = True
        else:
            self._due.setdefault(collection, False)

    def _run(self, previous: _Round, current: _Round) -> None:
        try:
            previous.wait()
            current.started = True
            self._push_all()
            self._prune(self.url)
            self._failure = None
        except BaseException as error:
            error.add_note(f"while pushing {self._path} to {self._shown_url} in the background")
            self._failure = error
            # Log it now: the process may end before wait() can raise it.
            log_remarks([f"could not push {self._path} to {self._shown_url} in the background: {error!r}"])
        finally:
            current.started = current.finished = True

    def _push_all(self) -> None:
        scheduled = set(self._due)
        ours = [it.name for it in _store.collections(self._path, order="saved") if self._is_ours(it.name)]
        for name in scheduled.difference(ours):
            del self._due[name]
        remote = open_remote(self.url)
        if not self._caught_up:
            for name in self._left_unpushed(ours):
                self._mark(name, True)
            self._caught_up = True
        damage = None
        for name in [name for name in ours if name in self._due]:
            try:
                self._push(remote, name)
            except CorruptionError as error:  # It must not hold up the later ones for good.
                damage = error
        if damage:
            raise damage

    def _left_unpushed(self, ours: list[str]) -> list[str]:
        """What an earlier run saved after the remote's last. Older steps would displace later ones there."""
        last = ["", *self.remote_collections()][-1]
        return ours[ours.index(last) + 1 :] if last in ours else [name for name in ours if name > last]

    def _push(self, remote: _core.Remote, collection: str) -> None:
        saved = self._due.pop(collection)
        try:
            try:
                snapshot = _core.Store(os.fsencode(self._path)).snapshot(collection, True)
            except NotFoundError:  # Pruned before its turn. Once it is open, a prune cannot disturb it.
                return
            remote.push(snapshot, None, not saved, False, None)
        except BaseException as error:
            if not isinstance(error, CorruptionError):  # A later try would put it out of order, and fail again.
                self._mark(collection, saved)
            raise

    def remote_collections(self) -> list[str]:
        """Ours, in the order in which they were saved."""
        try:
            return [it.name for it in _store.collections(self.url, order="saved") if self._is_ours(it.name)]
        except NotFoundError as error:
            if error.errno == errno.ENXIO:  # No push makes a bucket, so this is not a new run but a wrong URL.
                raise
            return []
