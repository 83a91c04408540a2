"""The best and the pinned checkpoints."""

import math
import random

import numpy as np
import pytest
import torch
from random_arrays import noise

import tsrdb


@pytest.mark.parametrize("mode", ["min", "max"])
def test_the_last_the_best_and_the_pinned_are_kept_across_restarts(store, mode):
    draw = random.Random(mode)
    scores, pins, kept = {}, set(), []
    for step in range(25):
        score = draw.choice([None, math.nan, math.inf, 1, 2, 2, 3, draw.random() * 4])
        pin = draw.random() < 0.1
        with tsrdb.CheckpointManager(store, 2, keep_best=3, metric="score", mode=mode) as manager:
            metrics = None if score is None else {"score": score}
            manager.save(step, {"step": step}, metrics=metrics, pin=pin, background=step % 2 == 0)

        pins |= {step} if pin else set()
        if score is not None and not math.isnan(score):
            scores[step] = score if mode == "min" else -score
        best = sorted(scores, key=scores.get)[:3]
        kept = sorted({*kept[-1:], step, *best, *pins})
        assert (manager.steps(), manager.pinned()) == (kept, sorted(pins))
        assert manager.best() == (best[0] if best else None)
        assert manager.restore() == (step, {"step": step})


def test_a_metric_may_be_a_tensor_or_metadata_or_come_later(store):
    manager = tsrdb.CheckpointManager(store, keep_best=3, metric="loss")
    manager.save(1, {}, metrics={"loss": torch.tensor(0.5, requires_grad=True), "accuracy": np.ones(1)})
    manager.save(2, {}, metadata={"loss": np.float32(0.25)})
    manager.save(3, {})
    manager.set_metrics(3, {"loss": 0.125})
    manager.save(4, {})
    manager.save(5, {})
    assert (manager.steps(), manager.best()) == ([1, 2, 3, 5], 3)
    assert tsrdb.open(store, manager.collection(1)).metadata == {"accuracy": 1.0, "loss": 0.5}


def test_a_bad_metric_is_refused_and_a_misspelt_one_warned_of(store):
    manager = tsrdb.CheckpointManager(store, keep_best=1, metric="loss")
    for options in [{"metrics": {"loss": "0.5"}}, {"metrics": {"loss": np.ones(2)}}, {"metadata": {"loss": "0.5"}}]:
        with pytest.raises(TypeError, match="one number"):
            manager.save(1, {}, **options)
    assert not store.exists()
    with pytest.warns(UserWarning, match="lack 'loss'"):
        manager.save(1, {}, metrics={"los": 1})
    for options in [{"keep_best": 1}, {"keep_best": -1, "metric": "loss"}, {"metric": "loss", "mode": "low"}]:
        with pytest.raises(ValueError, match="keep_best|mode"):
            tsrdb.CheckpointManager(store, **options)


def test_a_pin_holds_against_every_prune_until_it_is_removed(store, cli):
    manager = tsrdb.CheckpointManager(store, keep_last=1)
    manager.save(1, {"w": noise(3)})
    manager.pin(1)
    manager.save(1, {"w": noise(4)})
    manager.save(2, {})
    assert tsrdb.prune(store, "step-*", keep_last=1) == []
    cli("prune", store, "step-*", "--keep-last", 0)
    assert manager.steps() == [1] and tsrdb.open(store, manager.collection(1)).metadata == {}

    with pytest.raises(tsrdb.NotFoundError):
        manager.pin(2)
    manager.unpin(1)
    manager.save(3, {})
    assert manager.steps() == [3]
