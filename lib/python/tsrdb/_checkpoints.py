"""Numbered checkpoints of a training run."""

import operator
import os
import re
import threading
import warnings
from collections.abc import Mapping
from typing import Any, Self

from tsrdb import _core, _paths, _store
from tsrdb._device import Device
from tsrdb._errors import NotFoundError
from tsrdb._frameworks import Framework, FrameworkName
from tsrdb._progress import Progress, log_remarks, reporting
from tsrdb._snapshot import StrPath
from tsrdb._state import Contents, open_verified, rebuild, take_apart

# With a fixed width, a glob can match one manager's collections and no others.
_DIGITS = 12


class CheckpointManager:
    """Saves a run's states as the collections <prefix><step>, and keeps the last `keep_last` saved, or all if None.

    It serves one thread at a time. Each method first waits for the background save, and raises its failure.
    """

    def __init__(
        self, path: StrPath, keep_last: int | None = None, *, prefix: str = "step-", collect_on_network: bool = False
    ) -> None:
        self._path = _paths.absolute(path)
        self._keep_last = None if keep_last is None else _store.check_count("keep_last", keep_last, 1)
        self._prefix = prefix
        self._glob = re.sub(r"[*?[\\]", r"\\\g<0>", prefix) + "[0-9]" * _DIGITS
        self._collect_on_network = collect_on_network
        self._process = os.getpid()
        self._finished: threading.Event | None = None  # Of the background save that has not been waited for.
        self._failure: BaseException | None = None

    def collection(self, step: int) -> str:
        """The name of a step's collection."""
        if not 0 <= operator.index(step) < 10**_DIGITS:
            raise ValueError(f"step must be from 0 to {10**_DIGITS - 1}, found {step}")
        return f"{self._prefix}{operator.index(step):0{_DIGITS}}"

    def steps(self) -> list[int]:
        """The steps that the store holds, in the order in which they were saved."""
        self.wait()
        try:
            names = [collection.name for collection in _store.collections(self._path)]
        except NotFoundError:
            return []
        ours = re.compile(re.escape(self._prefix) + "[0-9]" * _DIGITS)
        return [int(name[-_DIGITS:]) for name in names if ours.fullmatch(name)]

    def save(
        self,
        step: int,
        state: Any,
        *,
        background: bool = False,
        metadata: Mapping[str, object] | None = None,
        progress: Progress = False,
    ) -> None:
        """Saves as tsrdb.save() does, then prunes. In the background, returns as soon as the state has been copied."""
        self.wait()
        collection = self.collection(step)
        contents = take_apart(state, metadata)
        if not background:
            self._write(contents, collection, progress)
            return
        finished = threading.Event()
        arguments = (contents.detached(), collection, progress, finished)
        threading.Thread(target=self._write_in_background, args=arguments, name="tsrdb-save", daemon=False).start()
        self._process, self._finished = os.getpid(), finished

    def _write(self, contents: Contents, collection: str, progress: Progress) -> None:
        with reporting(progress, "saving") as report:
            contents.commit(self._path, collection, report)
        if self._keep_last is not None:
            _store.prune(self._path, self._glob, keep_last=self._keep_last, collect_on_network=self._collect_on_network)

    def _write_in_background(
        self, contents: Contents, collection: str, progress: Progress, finished: threading.Event
    ) -> None:
        try:
            self._write(contents, collection, progress)
        except BaseException as error:
            error.add_note(f"while saving {collection!r} to {self._path} in the background")
            self._failure = error
            # Log it now: the process may end before wait() or the next save can raise it.
            log_remarks([f"could not save {collection!r} to {self._path} in the background: {error!r}"])
        finally:
            finished.set()

    def wait(self) -> None:
        """Waits until the background save, if there is one, is durable. Raises its failure, once."""
        if self._finished is None or self._process != os.getpid():  # A forked child has no such thread.
            return
        self._finished.wait()
        failure, self._finished, self._failure = self._failure, None, None
        if failure is not None:
            raise failure

    def restore(
        self,
        step: int | None = None,
        framework: FrameworkName = "numpy",
        *,
        device: Device = None,
        progress: Progress = False,
    ) -> tuple[int, Any] | None:
        """Loads one step, or else the last saved that verifies, warning of those it skips. Returns (step, state).

        Returns None if nothing has been saved. If all that was saved is damaged, raises CorruptionError.
        """
        self.wait()
        borrower = Framework(framework, device)
        if step is not None:
            return step, rebuild(open_verified(self._path, self.collection(step), True, progress), borrower)
        skipped: _store.Findings = []
        try:
            with reporting(progress, "verifying") as report:
                snapshot = _core.Store(os.fsencode(self._path)).newest(self._glob, report, skipped)
        except NotFoundError:
            return None
        for _, _, message in skipped:
            warnings.warn(message, stacklevel=2)
        return int(snapshot.info()[0][-_DIGITS:]), rebuild(snapshot, borrower)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()
