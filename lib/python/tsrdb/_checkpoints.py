"""Numbered checkpoints of a training run."""

import atexit
import operator
import os
import re
import threading
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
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
_THREAD_NAME = "tsrdb-save"


class _LastExitHandler:
    """Waits for background saves if an exit handler was the first to import this module, and `threading` with it.

    Python then neither waits for threads nor calls a new handler. It does release one, while threads still run.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        for thread in threading.enumerate():
            if thread.name == _THREAD_NAME:
                thread.join()


atexit.register(_LastExitHandler())


@dataclass
class _BackgroundSave:
    process: int = field(default_factory=os.getpid)
    thread: int | None = None
    finished: bool = False
    failure: BaseException | None = None


class CheckpointManager:
    """Saves a run's states as the collections <prefix><step>, and keeps the last `keep_last` saved, or all if None.

    It goes by the order of the saves, whatever is edited later. Before it drops any, it verifies the last, unless
    `verify_kept` is false. It serves one thread at a time, and that thread's signal handlers. Each method first waits
    for the background save, and raises its failure.
    """

    def __init__(
        self,
        path: StrPath,
        keep_last: int | None = None,
        *,
        prefix: str = "step-",
        collect_on_network: bool = False,
        verify_kept: bool = True,
    ) -> None:
        self._path = _paths.absolute(path)
        self._keep_last = None if keep_last is None else _store.check_count("keep_last", keep_last, 1)
        self._prefix = prefix
        self._glob = re.sub(r"[*?[\\]", r"\\\g<0>", prefix) + "[0-9]" * _DIGITS
        self._collect_on_network = collect_on_network
        self._verify_kept = verify_kept
        self._background: _BackgroundSave | None = None  # Until it has been waited for.

    def collection(self, step: int) -> str:
        """The name of a step's collection."""
        if not 0 <= operator.index(step) < 10**_DIGITS:
            raise ValueError(f"step must be from 0 to {10**_DIGITS - 1}, found {step}")
        return f"{self._prefix}{operator.index(step):0{_DIGITS}}"

    def steps(self) -> list[int]:
        """The steps that the store holds, in the order in which they were saved."""
        self.wait()
        try:
            names = [collection.name for collection in _store.collections(self._path, order="saved")]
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
        exiting = not threading.main_thread().is_alive()  # Python would not wait for a thread that starts now.
        in_callback = self._background is not None  # Only its own progress callback gets past wait() during a save.
        if not background or exiting or in_callback:
            self._write(contents, collection, progress)
            return
        save = _BackgroundSave()
        arguments = (contents.detached(), collection, progress, save)
        self.wait()  # A signal handler may have started another while the state was copied.
        try:
            threading.Thread(target=self._write_in_background, args=arguments, name=_THREAD_NAME, daemon=False).start()
        except RuntimeError:  # There are too many threads, or Python is shutting down.
            self._write(contents, collection, progress)
            return
        self._background = save

    def _write(self, contents: Contents, collection: str, progress: Progress) -> None:
        on_network = self._collect_on_network
        with reporting(progress, "saving") as report:
            contents.commit(self._path, collection, report, on_network)
        if self._keep_last is not None:
            _store.prune(
                self._path,
                self._glob,
                keep_last=self._keep_last,
                order="saved",
                verify=self._verify_kept,
                collect_on_network=on_network,
            )

    def _write_in_background(
        self, contents: Contents, collection: str, progress: Progress, save: _BackgroundSave
    ) -> None:
        save.thread = threading.get_ident()
        try:
            self._write(contents, collection, progress)
        except BaseException as error:
            error.add_note(f"while saving {collection!r} to {self._path} in the background")
            save.failure = error
            # Log it now: the process may end before wait() or the next save can raise it.
            log_remarks([f"could not save {collection!r} to {self._path} in the background: {error!r}"])
        finally:
            save.finished = True

    def wait(self) -> None:
        """Waits until the background save, if there is one, is durable. Raises its failure, once."""
        save = self._background
        if save is None or (save.thread == threading.get_ident() and not save.finished):  # Its own progress callback.
            return
        # A forked child has no such thread. And a signal handler that waits too would deadlock on an Event's lock.
        while not save.finished and save.process == os.getpid():
            time.sleep(0.002)
        if self._background is save:
            self._background = None
            if save.failure is not None and save.process == os.getpid():
                raise save.failure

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
                snapshot = _core.Store(os.fsencode(self._path)).newest(
                    self._glob, _store.order_number("saved"), report, skipped
                )
        except NotFoundError:
            return None
        for _, _, message in skipped:
            warnings.warn(message, stacklevel=2)
        return int(snapshot.info()[0][-_DIGITS:]), rebuild(snapshot, borrower)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.wait()
