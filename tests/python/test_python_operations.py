"""What schedulers, operators and other processes do to a training run."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import numpy as np
import pytest

import tsrdb


def run_script(source, *args):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, args)], capture_output=True, text=True, timeout=120
    )


def mapped_files(store):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split(maxsplit=5)[5] for line in lines if str(store) in line}


def is_in_a_store_file(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(end, 16) for end in line.split()[0].split("-"))
        if low <= address < high:
            return ".data" in line
    return False


def test_the_manager_goes_by_its_saves_whatever_is_edited_later(store):
    manager = tsrdb.CheckpointManager(store, keep_last=3)
    for step in (30, 10, 20):  # A run that was rewound.
        manager.save(step, {"w": np.full(2, step)})
    with tsrdb.transaction(store, manager.collection(30)) as txn:
        txn.set_metadata("bleu", 31.5)
        txn.put("attention", np.eye(2))
    assert tsrdb.collections(store)[-1].name == manager.collection(30)
    assert manager.restore()[0] == 20
    manager.save(21, {"w": np.zeros(2)})
    assert manager.steps() == [10, 20, 21]


def test_prune_keeps_a_sound_checkpoint_unless_told_not_to_look(store):
    for step, size in ((9, 1000), (10, 2000)):
        tsrdb.save(store, {"w": np.arange(size)}, f"step-{step}")
    with max(store.glob("*.data"), key=lambda file: file.stat().st_size).open("r+b") as file:
        file.write(b"spoiled")
    assert tsrdb.prune(store, "step-*", keep_last=1, order="name") == []
    assert tsrdb.prune(store, "step-*", keep_last=1, order="name", verify=False) == ["step-9"]
    with pytest.raises(ValueError, match="order must be"):
        tsrdb.prune(store, "*", keep_last=1, order="size")


def test_a_background_save_from_an_exit_handler_is_made(store):
    done = run_script(
        """
        import atexit, sys, numpy, tsrdb
        manager = tsrdb.CheckpointManager(sys.argv[1])
        manager.save(1, {"w": numpy.ones(1 << 20)}, background=True)
        atexit.register(lambda: manager.save(2, {"w": numpy.arange(1 << 22)}, background=True))
        """,
        store,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert tsrdb.CheckpointManager(store).steps() == [1, 2]


def test_so_is_one_from_an_exit_handler_that_imports_tsrdb(store):
    done = run_script(
        """
        import atexit, sys
        @atexit.register
        def save():
            import numpy, tsrdb
            tsrdb.CheckpointManager(sys.argv[1]).save(2, {"w": numpy.arange(1 << 23)}, background=True)
        """,
        store,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert tsrdb.CheckpointManager(store).steps() == [2]


def test_a_background_save_that_gets_no_thread_is_made_at_once(store, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    tsrdb.CheckpointManager(store).save(1, {"w": np.ones(3)}, background=True)
    assert tsrdb.CheckpointManager(store).steps() == [1]


@pytest.mark.parametrize("background", [False, True])
def test_a_signal_handler_may_save_at_any_moment(store, background):
    done = run_script(
        f"""
        import signal, sys, numpy, tsrdb
        manager = tsrdb.CheckpointManager(sys.argv[1], keep_last=2)
        handled = 0
        def save_now(*_):
            global handled
            handled += 1
            manager.save(1000 + handled, {{"step": handled}})
            signal.setitimer(signal.ITIMER_REAL, 0.003 * (1 + handled % 7) if handled < 30 else 0)
        signal.signal(signal.SIGALRM, save_now)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        weights = numpy.zeros(1 << 20)
        while handled < 30:
            weights += 1
            manager.save(1, {{"w": weights}}, background={background})
        manager.wait()
        """,
        store,
    )
    assert done.returncode == 0, done.stderr
    tsrdb.verify(store)


def test_the_progress_callback_of_a_background_save_may_use_its_manager(store):
    seen = []
    with tsrdb.CheckpointManager(store) as manager:
        manager.save(1, {"w": np.ones(3)})
        manager.save(2, {"w": np.ones(1 << 21)}, background=True, progress=lambda *_: seen.append(manager.steps()))
    assert seen[0] == [1]


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("extra", [{}, {"epoch": 3}])
def test_a_kept_scalar_holds_no_file(store, framework, extra):
    tsrdb.save(store, {"w": np.arange(1 << 17), "loss": np.float32([0.25]), **extra})
    loss = tsrdb.load(store, framework=framework)["loss"]
    assert mapped_files(store) == set()
    assert float(loss[0]) == 0.25
    assert framework == "torch" or not loss.flags.writeable


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_kept_tensor_holds_its_own_file_and_no_descriptor(store, framework):
    tsrdb.save(store, {"kept": np.arange(1000)})
    (own,) = store.glob("*.data")
    with tsrdb.transaction(store) as txn:
        txn.put("other", np.ones(1 << 17))
    tsrdb.load(store, framework=framework)  # Whatever the framework opens for itself, it does so now.
    descriptors = len(os.listdir("/proc/self/fd"))
    with tsrdb.open(store, framework=framework) as snapshot:
        kept = [snapshot["kept"], snapshot.view("kept")[10:20].numpy(), tsrdb.load(store, framework=framework)["kept"]]
    assert len(os.listdir("/proc/self/fd")) == descriptors
    assert mapped_files(store) == {str(own)}
    assert [int(tensor[1]) for tensor in kept] == [1, 11, 1]


@pytest.mark.skipif(
    tuple(map(int, os.uname().release.split(".")[:2])) < (5, 13), reason="mremap copies file mappings since Linux 5.13"
)
def test_torch_borrows_from_a_collection_that_has_been_replaced(store):
    tsrdb.save(store, {"w": np.arange(1 << 16)})
    snapshot = tsrdb.open(store, framework="torch")
    tsrdb.save(store, {"w": np.zeros(1)})
    first, second = snapshot["w"], snapshot["w"]
    first[5] = -1
    assert is_in_a_store_file(first.data_ptr()) and is_in_a_store_file(second.data_ptr())
    assert (int(second[5]), int(snapshot["w"][5])) == (5, 5)


def describe(snapshot):
    return {name: array.tolist() for name, array in snapshot.items()}, snapshot.metadata


def test_a_spawned_worker_gets_the_generation_that_it_was_sent(store):
    tsrdb.save(store, {"w": np.arange(3)}, metadata={"split": "train"})
    snapshot = tsrdb.open(store)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for row in range(8):
            with tsrdb.transaction(store) as txn:
                txn.put(f"row-{row}", np.full(2, row))
                txn.set_metadata("rows", row)
            assert pool.apply(dict, (snapshot,)).keys() == {"w"}
            assert describe(pickle.loads(pickle.dumps(snapshot))) == ({"w": [0, 1, 2]}, {"split": "train"})


def test_a_pickled_snapshot_still_follows_its_link(store):
    link = store.with_name("current")
    for version in (1, 2):
        tsrdb.save(store / str(version), {"w": np.full(1, version)})
    link.symlink_to(store / "1")
    sent = pickle.dumps(tsrdb.open(link))
    link.unlink()
    link.symlink_to(store / "2")
    snapshot = pickle.loads(sent)
    assert snapshot["w"][0] == 1
    assert snapshot.changed() and snapshot.refresh()["w"][0] == 2


def test_a_failed_first_write_leaves_no_store(store):
    def interrupt(*_):
        raise KeyboardInterrupt

    source = store.with_name("source")
    tsrdb.save(source, {"w": np.ones(3)})
    with pytest.raises(KeyboardInterrupt):
        tsrdb.save(store / "run", {"w": np.ones(1 << 20)}, progress=interrupt)
    with pytest.raises(KeyboardInterrupt):
        tsrdb.copy(source, store, progress=interrupt)
    with pytest.raises(KeyboardInterrupt), tsrdb.transaction(store):
        interrupt()
    assert not store.exists()


@pytest.mark.parametrize(
    "replace", [lambda store: tsrdb.save(store, {"w": np.ones(2)}), lambda store: tsrdb.quantize(store, to="other")]
)
def test_a_store_that_cannot_free_space_is_warned_of_once(store, monkeypatch, replace):
    native = tsrdb._core.Store

    class OnNetwork:
        def __init__(self, *args):
            self._store = native(*args)

        def __getattr__(self, name):
            return (lambda: False) if name == "frees_space" else getattr(self._store, name)

    monkeypatch.setattr(tsrdb._core, "Store", OnNetwork)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tsrdb.save(store, {"w": np.ones(1)})
        tsrdb.save(store, {"w": np.ones(1)}, "other")
        assert not caught
        replace(store)
        replace(store)
    assert ["collect_on_network=True" in str(warning.message) for warning in caught] == [True]
