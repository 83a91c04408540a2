"""Numbered checkpoints of a training run."""

import atexit
import functools
import itertools
import math
import numbers
import operator
import os
import re
import threading
import time
import warnings
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self, SupportsFloat

from tsrdb import _core, _metadata, _paths, _pusher, _store, _transfer, _writing
from tsrdb._device import Device
from tsrdb._errors import CorruptionError, NotFoundError, RefusedError, UnreachableError
from tsrdb._frameworks import Framework, FrameworkName
from tsrdb._progress import Progress, log_remarks, reporting
from tsrdb._side_files import Files
from tsrdb._snapshot import StrPath
from tsrdb._staging import Staging
from tsrdb._state import Contents, load_with, rebuild, take_apart
from tsrdb._verification import Verify

# With a fixed width, a glob can match one manager's collections and no others.
_DIGITS = 12
_THREAD_NAME = "tsrdb-save"
_PIN = {_metadata.PINNED: _metadata.encode(_metadata.PINNED, True)}


class _LastExitHandler:
    """Waits for background saves if an exit handler was the first to import this module, and `threading` with it.

    Python then neither waits for threads nor calls a new handler. It does release one, while threads still run.
    """

    def __call__(self) -> None:
        pass

    def __del__(self) -> None:
        for name in (_THREAD_NAME, _pusher.THREAD_NAME):  # A save starts its push.
            for thread in threading.enumerate():
                if thread.name == name:
                    thread.join()


atexit.register(_LastExitHandler())


@dataclass
class _BackgroundSave:
    process: int = field(default_factory=os.getpid)
    thread: int | None = None
    finished: bool = False
    failure: BaseException | None = None


def _step_of(collection: str) -> int:
    return int(collection[-_DIGITS:])


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _encode_metrics(metrics: Mapping[str, SupportsFloat] | None) -> dict[str, _metadata.Value]:
    """A metric may still be a tensor of one value, as a loss is."""
    values = {}
    for key, value in (metrics or {}).items():
        if (
            not isinstance(value, SupportsFloat)
            or isinstance(value, str)
            or math.prod(getattr(value, "shape", ())) != 1
        ):
            raise TypeError(f"the metric {key!r} must be one number, found {value!r}")
        values[key] = float(value.item() if hasattr(value, "item") else value)
    return _metadata.encode_all(values)


class CheckpointManager:
    """Saves a run's states as the collections <prefix><step>, and keeps the last `keep_last` saved, or all if None.

    It also keeps pinned steps, and the `keep_best` with the lowest `metric`, or the highest if `mode` is "max". With
    `keep_best`, a `keep_last` of None means 1. Pins and metrics are in the store, so they outlast the manager.

    It goes by the order of the saves, whatever is edited later. Before it drops any, it verifies the last, unless
    `verify_kept` is false. It serves one thread at a time, and that thread's signal handlers. Each method first waits
    for the background save, and raises its failure.

    With the URL of a `remote`, it pushes each step in the background, and prunes the remote by the same rules. Only
    wait() waits for that. A push that fails is logged, and tried again after the next save.
    """

    def __init__(
        self,
        path: StrPath,
        keep_last: int | None = None,
        *,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: _store.Mode = "min",
        prefix: str = "step-",
        remote: str | None = None,
        collect_on_network: bool = False,
        verify_kept: bool = True,
    ) -> None:
        self._path = _paths.absolute(path)
        if keep_best is not None and keep_last is None:
            keep_last = 1
        self._keep_best, self._metric, self._mode = 0 if keep_best is None else keep_best, metric, mode
        _store.check_ranking(self._keep_best, metric, mode)
        self._keep_last = None if keep_last is None else _store.check_count("keep_last", keep_last, 1)
        self._prefix = prefix
        self._glob = re.sub(r"[*?[\\]", r"\\\g<0>", prefix) + "[0-9]" * _DIGITS
        self._collect_on_network = collect_on_network
        self._verify_kept = verify_kept
        self._background: _BackgroundSave | None = None  # Until it has been waited for.
        self._is_ours = re.compile(re.escape(prefix) + "[0-9]" * _DIGITS).fullmatch
        self._pusher = None if remote is None else _pusher.Pusher(self._path, remote, self._is_ours, self._prune)
        self._spare_staging: Staging | None = None  # While no save is using it.

    def collection(self, step: int) -> str:
        """The name of a step's collection."""
        if not 0 <= operator.index(step) < 10**_DIGITS:
            raise ValueError(f"step must be from 0 to {10**_DIGITS - 1}, found {step}")
        return f"{self._prefix}{operator.index(step):0{_DIGITS}}"

    def steps(self) -> list[int]:
        """The steps that the store holds, in the order in which they were saved."""
        self._wait_for_save()
        return [_step_of(name) for name in self._saved_collections()]

    def _saved_collections(self) -> list[str]:
        try:
            names = [collection.name for collection in _store.collections(self._path, order="saved")]
        except NotFoundError:
            return []
        return [name for name in names if self._is_ours(name)]

    def best(self) -> int | None:
        """The step with the best metric, or the first saved of equals. None if no step has a metric but NaN."""
        if self._metric is None:
            raise ValueError("the manager was given no metric")
        scores = {}
        for step in self.steps():
            entries = self._entries(self.collection(step))
            if self._metric in entries and _metadata.LOST not in entries:
                score = _metadata.decode(entries[self._metric])
                if _is_number(score) and not math.isnan(score):
                    scores[step] = score
        return (max if self._mode == "max" else min)(scores, key=scores.__getitem__, default=None)

    def pinned(self) -> list[int]:
        """The pinned steps, in the order in which they were saved."""
        return [step for step in self.steps() if _metadata.PINNED in self._entries(self.collection(step))]

    def _entries(self, collection: str) -> dict[str, _metadata.Entry]:
        """A collection's metadata: none if it is absent, or too damaged to tell."""
        try:
            snapshot = _core.Store(os.fsencode(self._path)).snapshot(collection, True)
            return {entry[0]: entry for entry in snapshot.metadata()}
        except (NotFoundError, CorruptionError):
            return {}

    def pin(self, step: int) -> None:
        """Keeps a saved step from every prune, also if it is saved again. Raises NotFoundError."""
        self._edit(step, _PIN)

    def unpin(self, step: int) -> None:
        """Lets the next save drop the step, unless it is among the last or the best. Raises NotFoundError."""
        self._edit(step, {_metadata.PINNED: ()})

    def set_metrics(self, step: int, metrics: Mapping[str, SupportsFloat]) -> None:
        """Scores a saved step, as after a later evaluation. Raises NotFoundError if it has been dropped."""
        self._edit(step, _encode_metrics(metrics))

    def _edit(self, step: int, values: Mapping[str, _metadata.Value | tuple[()]]) -> None:
        self._wait_for_save()
        collection = self.collection(step)
        generation = _core.Store(os.fsencode(self._path)).snapshot(collection, False).info()[1]
        with closing(_writing.begin(self._path, collection, None, self._collect_on_network)) as txn:
            txn.expect(collection, generation)  # Or else a step that is dropped meanwhile would come back empty.
            for key, value in values.items():
                txn.set_meta(collection, None, key, *value)
            txn.commit()
        if self._pusher:
            self._pusher.schedule(collection, saved=False)

    def save(
        self,
        step: int,
        state: Any,
        *,
        background: bool = False,
        metrics: Mapping[str, SupportsFloat] | None = None,
        pin: bool = False,
        metadata: Mapping[str, object] | None = None,
        files: Files | None = None,
        progress: Progress = False,
    ) -> None:
        """Saves as tsrdb.save() does, then prunes. In the background, returns as soon as the state has been copied.

        `metrics` are numbers or tensors of one value, and join the metadata as floats. Without `files`, a new step
        has the side files of the one saved last.
        """
        self._wait_for_save()
        collection = self.collection(step)
        contents = take_apart(state, metadata).with_files(files)
        marks = _encode_metrics(metrics) | (_PIN if pin else {})
        contents = replace(contents, metadata={**contents.metadata, **marks})
        self._check_metric(contents, metrics)
        exiting = not threading.main_thread().is_alive()  # Python would not wait for a thread that starts now.
        in_callback = self._background is not None  # Only its own progress callback gets past the wait during a save.
        if not background or exiting or in_callback:
            self._write(contents, collection, progress)
            return
        save = _BackgroundSave()
        staging, self._spare_staging = self._spare_staging or Staging(), None
        arguments = (contents.detached(staging), collection, progress, save, staging)
        self._wait_for_save()  # A signal handler may have started another while the state was copied.
        try:
            threading.Thread(target=self._write_in_background, args=arguments, name=_THREAD_NAME, daemon=False).start()
        except RuntimeError:  # There are too many threads, or Python is shutting down.
            self._write(contents, collection, progress)
            return
        self._background = save

    def _check_metric(self, contents: Contents, metrics: Mapping[str, SupportsFloat] | None) -> None:
        if self._metric is not None and self._metric in contents.metadata:
            score = _metadata.decode((self._metric, *contents.metadata[self._metric]))
            if not _is_number(score):
                raise TypeError(f"the metric {self._metric!r} must be one number, found {score!r}")
        elif metrics and self._keep_best:
            warnings.warn(
                f"the metrics {list(metrics)} lack {self._metric!r}, so this step cannot be among the best",
                stacklevel=3,
            )

    def _write(self, contents: Contents, collection: str, progress: Progress) -> None:
        if _metadata.PINNED in self._entries(collection):
            contents = replace(contents, metadata={**contents.metadata, **_PIN})
        if contents.files is None:
            newest_first = self._saved_collections()[::-1]
            ancestors = sorted(newest_first, key=lambda name: name != collection)
            contents = replace(contents, ancestors=ancestors)
        with reporting(progress, "saving") as report:
            contents.commit(self._path, collection, report, self._collect_on_network)
        try:
            self._prune(self._path)
        finally:
            if self._pusher:
                self._pusher.schedule(collection, saved=True)

    def _prune(self, path_or_url: str) -> None:
        if self._keep_last is None:
            return
        prune = functools.partial(
            _store.prune,
            path_or_url,
            self._glob,
            keep_last=self._keep_last,
            order="saved",
            verify=self._verify_kept,
            collect_on_network=self._collect_on_network,
        )
        try:
            prune(keep_best=self._keep_best, metric=self._metric, mode=self._mode)
        except NotFoundError:  # No step has the metric yet.
            prune()

    def _write_in_background(
        self, contents: Contents, collection: str, progress: Progress, save: _BackgroundSave, staging: Staging
    ) -> None:
        save.thread = threading.get_ident()
        try:
            self._write(contents, collection, progress)
            staging.pin()
        except BaseException as error:
            error.add_note(f"while saving {collection!r} to {self._path} in the background")
            save.failure = error
            # Log it now: the process may end before wait() or the next save can raise it.
            log_remarks([f"could not save {collection!r} to {self._path} in the background: {error!r}"])
        finally:
            self._spare_staging = staging
            save.finished = True

    def wait(self) -> None:
        """Waits until the background save is durable, and all is pushed. Raises a failure of either, once."""
        try:
            self._wait_for_save()
        except Exception:
            with suppress(Exception):  # It has been logged.
                self._wait_for_pushes()
            raise
        self._wait_for_pushes()

    def _wait_for_pushes(self) -> None:
        if self._pusher:
            self._pusher.wait()

    def _wait_for_save(self) -> None:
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
        like: Any = None,
        device: Device = None,
        verify: Verify = True,
        progress: Progress = False,
    ) -> tuple[int, Any] | None:
        """Loads one step, or else the last saved that verifies, warning of those it skips. Returns (step, state).

        Returns None if nothing has been saved. If all that was saved is damaged, raises CorruptionError. `like` and
        `verify` are as for tsrdb.load(). A step is pulled from the remote if the store lacks it, has it damaged, or is
        behind.
        """
        self._wait_for_save()
        borrower = Framework(framework, device)
        if step is not None:
            name = self.collection(step)
            try:
                return step, load_with(borrower, self._path, name, verify, progress, like=like)
            except (NotFoundError, CorruptionError):
                if not self._pusher or name not in self._pusher.remote_collections():
                    raise
            self._pull_in_order(self._pusher.url, name, progress)
            return step, load_with(borrower, self._path, name, verify, progress, like=like)
        skipped: dict[str | None, str] = {}
        found = self._open_last(skipped, verify, progress)
        for message in skipped.values():
            warnings.warn(message, stacklevel=2)
        return None if found is None else (_step_of(found.info()[0]), rebuild(found, borrower, like=like))

    def _pull_in_order(self, url: str, name: str, progress: Progress) -> None:
        last = self._saved_collections()[-1:]
        if last <= [name]:
            self._pull(url, name, name, progress)
            return
        # An earlier step must not count as the last saved, so it takes its name in a commit that saves the last again.
        aside = f"{name}.{int.from_bytes(os.urandom(8))}"  # Of one series, so that a second try finds the downloads.
        snapshot = self._pull(url, name, aside, progress)
        with closing(_writing.begin(self._path, name, None, self._collect_on_network)) as txn:
            txn.copy_collection(name, snapshot)
            txn.copy_collection(last[0], _core.Store(os.fsencode(self._path)).snapshot(last[0], True))
            txn.commit()
        _store.drop(self._path, aside, collect_on_network=self._collect_on_network)

    def _pull(self, url: str, name: str, to: str, progress: Progress) -> _core.Snapshot:
        _transfer.pull(self._path, url, name, to=to, progress=progress)
        return _core.Store(os.fsencode(self._path)).snapshot(to, True)

    def _open_last(self, skipped: dict[str | None, str], verify: Verify, progress: Progress) -> _core.Snapshot | None:
        """Fills `skipped` with a message for each collection that it passes over."""
        found, damage = None, None
        findings: _store.Findings = []
        try:
            with suppress(NotFoundError), reporting(progress, "verifying") as report:
                store = _core.Store(os.fsencode(self._path))
                found = store.newest(self._glob, _store.order_number("saved"), verify, report, findings)
        except CorruptionError as error:
            damage = error
        skipped.update((name, message) for _, name, message in findings)
        for name in self._ahead_on_remote(found, skipped):
            assert self._pusher
            try:
                return self._pull(self._pusher.url, name, name, progress)
            except CorruptionError as error:
                damage, skipped[name] = error, f"skipped the remote's collection {name!r}: {error}"
        if found is None and damage:
            raise damage
        return found

    def _ahead_on_remote(self, found: _core.Snapshot | None, skipped: dict[str | None, str]) -> list[str]:
        """The remote's latest steps, the last first, as far as they are higher than ours and not sound here."""
        try:
            theirs = self._pusher.remote_collections() if self._pusher else []
        except (NotFoundError, RefusedError, UnreachableError, CorruptionError) as error:
            if found is None:  # The run must not start afresh only because its checkpoints are out of reach.
                raise
            skipped[None] = f"skipped the remote, which may have a later step: {error}"
            return []
        ours, held = found.info()[0] if found else "", set(self._saved_collections()).difference(skipped)
        return list(itertools.takewhile(lambda name: name > ours and name not in held, reversed(theirs)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.wait()
        finally:
            self._spare_staging = None
