"""verify="once" reaches the library from every reader. tests/store/test_receipts.c covers what a receipt is worth."""

import pickle
import shutil

import numpy as np
import pytest

import tsrdb
import tsrdb.numpy

VALUES = np.random.default_rng(1).random((512, 512), np.float32)


@pytest.fixture
def receipts(tmp_path, monkeypatch):
    monkeypatch.setenv("TSRDB_RECEIPTS", str(tmp_path / "receipts"))
    return tmp_path / "receipts"


def through_pickle(path, verify):
    with tsrdb.open(path, verify=verify) as original:
        return pickle.loads(pickle.dumps(original))["weight"]


def through_swap(path, verify):
    torch = pytest.importorskip("torch")
    from tsrdb.torch import swap_weights

    model = torch.nn.Linear(512, 512, bias=False)
    swap_weights(model, tsrdb.open(path, verify=verify))
    return model.weight.detach()


def through_load_model(path, verify):
    torch = pytest.importorskip("torch")
    from tsrdb.torch import load_model

    model = torch.nn.Linear(512, 512, bias=False)
    load_model(model, path, verify=verify)
    return model.weight.detach()


def through_storage_reader(path, verify):
    torch = pytest.importorskip("torch")
    from torch.distributed import checkpoint

    from tsrdb.distributed import StorageReader

    state = {"weight": torch.empty(512, 512)}
    with pytest.warns(UserWarning):
        checkpoint.load(state, storage_reader=StorageReader(path, verify=verify))
    return state["weight"]


READERS = {
    "load": lambda path, verify: tsrdb.load(path, verify=verify)["weight"],
    "open": lambda path, verify: tsrdb.open(path, verify=verify)["weight"],
    "get_many": lambda path, verify: tsrdb.open(path, verify=verify).get_many(["weight"])[0],
    "take": lambda path, verify: tsrdb.open(path, verify=verify).view("weight").take(np.arange(512)),
    "refresh": lambda path, verify: tsrdb.open(path, verify=verify).refresh()["weight"],
    "pickle": through_pickle,
    "safe_open": lambda path, verify: tsrdb.safe_open(path, "np", verify=verify).get_tensor("weight"),
    "load_file": lambda path, verify: tsrdb.numpy.load_file(path, verify=verify)["weight"],
    "load_model": through_load_model,
    "swap_weights": through_swap,
    "StorageReader": through_storage_reader,
}


def damage(file):
    with file.open("r+b") as stream:
        stream.seek(file.stat().st_size // 2)
        stream.write(b"damage")


@pytest.mark.parametrize("kind", ["store", "pack"])
@pytest.mark.parametrize("reader", READERS)
def test_every_reader_leaves_a_receipt_only_when_asked(tmp_path, receipts, reader, kind):
    path = tmp_path / "model.tsr"
    tsrdb.save(path, {"weight": VALUES})
    if kind == "pack":
        tsrdb.export_file(path, path := tmp_path / "model.tsrpack")
    for verify in (True, False, "once", "once"):
        np.testing.assert_array_equal(READERS[reader](path, verify), VALUES)
        assert len(list(receipts.glob("*"))) == (verify == "once")

    damage(path if kind == "pack" else next(path.glob("*.data")))
    with pytest.raises(BaseException, match="'weight' of collection 'main' is damaged"):  # torch's is no Exception.
        READERS[reader](path, "once")


@pytest.mark.parametrize("mebibytes", [17, 31, 33, 55])
def test_a_later_worker_finds_what_the_first_could_not_vouch_for(tmp_path, receipts, mebibytes):
    path = tmp_path / "model.tsr"
    tsrdb.save(path, {"weight": np.arange(7 << 20)})
    with next(path.glob("*.data")).open("r+b") as stream:
        stream.seek(mebibytes << 20)
        stream.write(b"damage")
    for _ in range(2):
        with pytest.raises(tsrdb.CorruptionError, match="'weight'"):
            tsrdb.load(path, verify="once")
        assert len(list(receipts.glob("*"))) == 1


def test_restore_leaves_a_receipt_and_still_skips_a_damaged_step(tmp_path, receipts):
    path = tmp_path / "run.tsr"
    with tsrdb.CheckpointManager(path) as checkpoints:
        checkpoints.save(1, {"weight": VALUES})
        checkpoints.wait()
        earlier = set(path.glob("*.data"))
        checkpoints.save(2, {"weight": -VALUES})
        for step in (None, 2):
            found, state = checkpoints.restore(step, verify="once")
            assert found == 2 and np.array_equal(state["weight"], -VALUES)
            assert len(list(receipts.glob("*"))) == 1
            shutil.rmtree(receipts)

        checkpoints.restore(verify="once")
        damage(max(set(path.glob("*.data")) - earlier, key=lambda file: file.stat().st_size))
        with pytest.warns(UserWarning, match="skipped"):
            assert checkpoints.restore(verify="once")[0] == 1
        assert checkpoints.restore(verify=False)[0] == 2


def test_receipts_go_to_the_runtime_directory_and_never_into_the_store(tmp_path, monkeypatch):
    monkeypatch.delenv("TSRDB_RECEIPTS", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    path = tmp_path / "model.tsr"
    tsrdb.save(path, {"weight": VALUES})
    before = {file: file.stat().st_ctime_ns for file in path.iterdir()}
    tsrdb.load(path, verify="once")
    assert {file: file.stat().st_ctime_ns for file in path.iterdir()} == before
    assert len(list((tmp_path / "tsrdb").glob("*.receipt"))) == 1


@pytest.mark.parametrize("verify", ["", "Once", "false"])
def test_any_other_word_is_refused(tmp_path, verify):
    tsrdb.save(tmp_path / "model.tsr", {"weight": VALUES})
    with pytest.raises(ValueError, match="True, False or 'once'"):
        tsrdb.load(tmp_path / "model.tsr", verify=verify)
