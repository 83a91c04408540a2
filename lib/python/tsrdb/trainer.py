"""The checkpoints of transformers' Trainer, in a store.

Trainer has no interface for storage. It writes a directory, which the callback then commits, and it resumes from a
directory, which the callback writes again.
"""

import json
import pickle
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tsrdb import _paths, _snapshot
from tsrdb._checkpoints import CheckpointManager
from tsrdb._errors import CorruptionError, NotFoundError, UnsupportedError
from tsrdb._snapshot import StrPath
from tsrdb._state import take_apart

__all__ = ["CheckpointCallback"]

_OPTIMIZER, _STATE, _INDEX = "optimizer.pt", "trainer_state.json", "model.safetensors.index.json"

# ---- A directory as a state and side files, and back ----


def _weight_files(directory: Path) -> list[str]:
    if (directory / _INDEX).exists():
        return sorted(set(json.loads((directory / _INDEX).read_bytes())["weight_map"].values()))
    return [name for name in ("model.safetensors", "adapter_model.safetensors") if (directory / name).exists()][:1]


def _read_optimizer(file: Path) -> Any:
    """None if there is none, or if it is not plain data, in which case it must stay a file."""
    with suppress(FileNotFoundError, pickle.UnpicklingError, TypeError):
        state = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        take_apart(state, None)
        return state
    return None


def _read(directory: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights and the optimizer's state become tensors, and all else side files. Nothing is copied."""
    state: dict[str, Any] = {"model": {}, "weight_files": {}}
    for name in _weight_files(directory):
        with safetensors.safe_open(directory / name, "pt") as file:
            names = file.keys()
            state["model"] |= {key: file.get_tensor(key) for key in names}
            state["weight_files"][name] = {"names": names, "metadata": file.metadata()}
    taken = set(state["weight_files"])
    if (directory / _INDEX).exists():  # As a side file, it would misdescribe an export.
        state["weight_index"] = (directory / _INDEX).read_text(encoding="utf-8")
        taken.add(_INDEX)
    if (optimizer := _read_optimizer(directory / _OPTIMIZER)) is not None:
        state["optimizer"] = optimizer
        taken.add(_OPTIMIZER)
    others = {file.relative_to(directory).as_posix(): file for file in directory.rglob("*") if file.is_file()}
    return state, {
        name: np.memmap(file, mode="r") if file.stat().st_size else b""
        for name, file in others.items()
        if name not in taken
    }


def _write(directory: Path, state: Mapping[str, Any], files: Mapping[str, memoryview]) -> None:
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(contents)
    for name, file in state["weight_files"].items():
        tensors = {key: state["model"][key] for key in file["names"]}
        safetensors.torch.save_file(tensors, directory / Path(name).name, file["metadata"])
    if "weight_index" in state:
        (directory / _INDEX).write_text(state["weight_index"], encoding="utf-8")
    if "optimizer" in state:
        torch.save(state["optimizer"], directory / _OPTIMIZER)


def _replace_directory(directory: Path, state: Mapping[str, Any], files: Mapping[str, memoryview]) -> None:
    """One that is there may be half written or half deleted. The new one has its name only once it is whole."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tsrdb-", dir=directory.parent) as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        _write(draft, state, files)
        with suppress(FileNotFoundError):
            directory.rename(Path(scratch, "old"))
        draft.rename(directory)


# ---- The Trainer's run ----


def _directory_of(args: TrainingArguments, step: int) -> Path:
    return Path(args.output_dir or "", f"checkpoint-{step}")


def _wait_for_all_ranks() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.barrier()


def _as_on_first_rank(step: int | None) -> int | None:
    steps = [step]
    if dist.is_available() and dist.is_initialized():
        dist.broadcast_object_list(steps)
    return steps[0]


class CheckpointCallback(TrainerCallback):  # type: ignore[misc]
    """Commits each checkpoint that the Trainer writes, whole, as a step of a CheckpointManager.

    `keep_last` defaults to the Trainer's save_total_limit. With a metric_for_best_model, the `keep_best` by that metric
    are kept too. The other options are the manager's.
    """

    def __init__(self, path: StrPath, keep_last: int | None = None, *, keep_best: int = 1, **options: Any) -> None:
        CheckpointManager(path, keep_last, **options)  # Refuses bad options now, rather than at the first save.
        self._path = _paths.absolute(path)
        self._keep_last, self._keep_best, self._options = keep_last, keep_best, options
        self._manager: CheckpointManager | None = None

    def _metric(self, args: TrainingArguments) -> str | None:
        """As the Trainer logs it."""
        name = args.metric_for_best_model
        logged: str | None = self._options.get("metric", name and f"eval_{name.removeprefix('eval_')}")
        return logged

    def manager(self, args: TrainingArguments) -> CheckpointManager:
        """The manager of the store's steps, to list or pin them."""
        if self._manager is None:
            keep_last = self._keep_last or max(args.save_total_limit or 0, 0) or None
            ranking: dict[str, Any] = {}
            if metric := self._metric(args):
                keep_best = None if keep_last is None else self._keep_best
                ranking = {"keep_best": keep_best, "metric": metric, "mode": "max" if args.greater_is_better else "min"}
            self._manager = CheckpointManager(self._path, keep_last, **ranking | self._options)
        return self._manager

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        _wait_for_all_ranks()  # Each writes its own random state, and perhaps its shard.
        if not args.should_save:
            return
        directory = _directory_of(args, state.global_step)
        if not (directory / _STATE).exists():
            raise NotFoundError(f"expected the Trainer's checkpoint in {directory}, found no {_STATE} there")
        metric = self._metric(args)
        scores = [log[metric] for log in state.log_history if log.get("step") == state.global_step and metric in log]
        metrics = {metric: scores[-1]} if metric and scores else None
        contents, files = _read(directory)
        self.manager(args).save(state.global_step, contents, files=files, metrics=metrics)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.manager(args).wait()

    def restore(self, args: TrainingArguments, step: int | None = None) -> str | None:
        """Writes one step, or else the last that verifies, into args.output_dir. Every rank must call it.

        Returns the directory for train(resume_from_checkpoint=), or None if nothing has been saved. The best checkpoint
        comes back too, for load_best_model_at_end.
        """
        if args.should_save:
            step = self._bring_back(args, step, with_best=True)
        _wait_for_all_ranks()
        step = _as_on_first_rank(step)
        return None if step is None else str(_directory_of(args, step))

    def _bring_back(self, args: TrainingArguments, step: int | None, *, with_best: bool) -> int | None:
        manager = self.manager(args)
        found = manager.restore(step, "torch")
        if found is None:
            return None
        step, state = found
        files = dict(_snapshot.open(self._path, manager.collection(step)).files)
        if _STATE not in files or not isinstance(state, dict) or "weight_files" not in state:
            raise UnsupportedError(f"{manager.collection(step)!r} of {self._path} was not saved by this callback")
        progress = json.loads(bytes(files[_STATE]))
        if with_best and (best := progress.get("best_model_checkpoint")):
            best_step = int(best.rpartition("-")[2])
            if best_step != step:
                try:
                    self._bring_back(args, best_step, with_best=False)
                except (NotFoundError, CorruptionError) as error:  # The run can go on without it.
                    warnings.warn(f"cannot bring back the best step, {best_step}: {error}", stacklevel=3)
            if best != (moved := str(_directory_of(args, best_step))):
                text = json.dumps(progress | {"best_model_checkpoint": moved}, indent=2, sort_keys=True)
                files[_STATE] = memoryview(f"{text}\n".encode())
        _replace_directory(_directory_of(args, step), state, files)
        return step
