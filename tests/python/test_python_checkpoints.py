"""The checkpoint manager."""

import threading

import numpy as np
import pytest
import torch
from data_files import damage, data_bytes
from exact_comparison import assert_same
from random_arrays import noise

import tsrdb


def test_only_the_last_few_are_kept_and_other_collections_are_left_alone(store):
    others = ["main", "step-best", "step-ema-000000000001", "step-000000000001.salvaged"]
    for name in others:
        tsrdb.save(store, {}, name)
    manager = tsrdb.CheckpointManager(store, keep_last=2)
    assert manager.restore() is None
    frozen = noise(1 << 18)
    for step in (9, 10, 11, 100):
        manager.save(step, {"frozen": frozen, "head": noise(4, step)}, background=step % 2 == 0)

    assert manager.steps() == [11, 100]
    assert [collection.name for collection in tsrdb.collections(store)][:4] == others
    assert data_bytes(store) < 1.1 * frozen.nbytes
    assert_same(manager.restore(), (100, {"frozen": frozen, "head": noise(4, 100)}))
    assert_same(manager.restore(11), (11, {"frozen": frozen, "head": noise(4, 11)}))
    with pytest.raises(tsrdb.NotFoundError):
        manager.restore(9)


def test_a_prefix_is_not_a_pattern(store):
    tsrdb.CheckpointManager(store, prefix="a-").save(1, {})
    manager = tsrdb.CheckpointManager(store, keep_last=1, prefix="[a]*")
    manager.save(2, {})
    manager.save(3, {})
    assert [collection.name for collection in tsrdb.collections(store)] == ["a-000000000001", "[a]*000000000003"]


def test_a_new_run_has_nothing_to_restore_and_creates_nothing(store):
    manager = tsrdb.CheckpointManager(store)
    assert manager.restore() is None and manager.steps() == [] and not store.exists()
    with pytest.raises(ValueError, match="step"):
        manager.save(-1, {})
    with pytest.raises(ValueError, match="keep_last"):
        tsrdb.CheckpointManager(store, keep_last=0)
    with pytest.raises(TypeError, match="keep_last"):
        tsrdb.CheckpointManager(store, keep_last=2.0)


def test_restore_skips_damage_with_a_warning_and_never_passes_it_off_as_a_new_run(store):
    manager = tsrdb.CheckpointManager(store)
    for step in (1, 2):
        manager.save(step, {"w": noise(100, step)})

    damage(store, noise(100, 2))
    with pytest.warns(UserWarning, match=manager.collection(2)):
        assert_same(manager.restore(), (1, {"w": noise(100, 1)}))
    damage(store, noise(100, 1))
    with pytest.raises(tsrdb.CorruptionError):
        manager.restore()


def test_a_background_save_holds_the_state_as_it_was(store):
    state = {"array": np.zeros(1 << 22, np.float32), "later": np.zeros(3), "tensor": torch.zeros(3), "log": [1]}
    changed = threading.Event()
    with tsrdb.CheckpointManager(store) as manager:
        manager.save(1, state, background=True, progress=lambda *_: changed.wait())
        state["array"] += 1
        state["later"] += 1
        state["tensor"] += 1
        state["log"].append(2)
        changed.set()

    _, saved = manager.restore()
    assert saved.pop("log") == [1] and not any(array.any() for array in saved.values())


@pytest.mark.parametrize("next_call", ["wait", "steps", "restore", "__exit__", "save"])
def test_a_background_failure_is_raised_once_by_the_next_call(store, next_call):
    store.write_text("not a store")
    manager = tsrdb.CheckpointManager(store)
    manager.save(1, {"w": noise(3)}, background=True)

    with pytest.raises(tsrdb.FormatError) as failure:
        getattr(manager, next_call)(*([2, {}] if next_call == "save" else []))
    assert "in the background" in failure.value.__notes__[0]
    manager.wait()


def test_exit_waits_for_a_background_save_and_shows_its_failure(store, python):
    script = "import sys, numpy, tsrdb; tsrdb.CheckpointManager(sys.argv[1]).save(7, [numpy.ones(9)], background=True)"
    python(script, store)
    assert_same(tsrdb.CheckpointManager(store).restore(), (7, [np.ones(9)]))
    assert "in the background" in python(script, store / "HEAD").stderr


def test_a_forked_worker_that_ends_shows_its_background_failure(store, python):
    script = """
import multiprocessing, sys, tsrdb
def work():
    tsrdb.CheckpointManager(sys.argv[1]).save(7, {}, background=True)
multiprocessing.get_context("fork").Process(target=work).start()
"""
    store.write_text("not a store")
    assert "in the background" in python(script, store).stderr
