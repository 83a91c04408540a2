"""Side files are borrowed like tensors, and outlive every way of writing new weights."""

import pickle
from pathlib import PurePosixPath

import numpy as np
import pytest
from data_files import damage, data_bytes, mapped_file

import tsrdb

TOKENIZER = np.random.default_rng(0).bytes(300_000)
FILES = {"config.json": b'{"size": 4}', "empty": b"", "tokenizer/größe.json": TOKENIZER}
STATE = {"weight": np.ones((4, 4), np.float32)}


def files_of(store, collection="main"):
    return {path: bytes(contents) for path, contents in tsrdb.open(store, collection).files.items()}


def test_side_files_are_borrowed_and_are_no_tensors(store):
    tsrdb.save(store, STATE, files=FILES)
    with tsrdb.open(store) as snapshot:
        files = snapshot.files
        assert list(snapshot) == list(tsrdb.load(store)) == ["weight"]
        assert len(snapshot) == 1 and "tsrdb.files/empty" not in snapshot
        assert pickle.loads(pickle.dumps(snapshot)).files == FILES
    assert files == FILES and list(files) == list(FILES)
    tokenizer = files["tokenizer/größe.json"]
    assert tokenizer.readonly and mapped_file(np.asarray(tokenizer).ctypes.data).startswith(str(store))
    assert [(info.tensors, info.nbytes) for info in tsrdb.collections(store)] == [(1, 64)]
    for absent in ("weight", "../config.json", "a\0b", 7):
        assert absent not in files and files.get(absent) is None


def test_save_keeps_them_unless_a_mapping_replaces_them(store):
    tsrdb.save(store, STATE, files=FILES)
    tsrdb.save(store, {"step": 1, "model": STATE})
    assert files_of(store) == FILES
    tsrdb.save(store, STATE, "other")
    assert files_of(store, "other") == {}
    tsrdb.save(store, STATE, "other", files=tsrdb.open(store).files)
    assert files_of(store, "other") == FILES and data_bytes(store) < 2 * len(TOKENIZER)
    tsrdb.save(store, STATE, files={PurePosixPath("a/b"): np.arange(4, dtype="<u2")[::2]})
    assert files_of(store) == {"a/b": b"\0\0\2\0"}
    tsrdb.save(store, STATE, files={})
    assert files_of(store) == {}


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"../up": b""}, ValueError),
        ({"/root": b""}, ValueError),
        ({"a\0": b""}, ValueError),
        ({"a": b"", "a/b": b""}, ValueError),
        ({"a": "text, or a path?"}, TypeError),
        ({1: b""}, TypeError),
        (["a"], TypeError),
    ],
)
def test_bad_side_files_change_nothing(store, files, kind):
    generation = tsrdb.save(store, STATE, files=FILES)
    with pytest.raises(kind):
        tsrdb.save(store, STATE, files=files)
    assert tsrdb.open(store).generation == generation


def test_transactions_copies_and_quantizing_keep_them(store, tmp_path):
    tsrdb.save(store, STATE, files={**FILES, "old": b"1"})
    with tsrdb.transaction(store) as txn:
        txn.remove_file("old")
        txn.put_file("new", b"2")
    tsrdb.quantize(store, to="int8")
    tsrdb.copy(store, tmp_path / "copy", "int8", to="main")
    assert files_of(tmp_path / "copy") == {**FILES, "new": b"2"}


def test_a_damaged_one_is_neither_lent_nor_kept(store):
    tsrdb.save(store, STATE, files=FILES)
    damage(store, np.frombuffer(TOKENIZER, np.uint8))
    with pytest.raises(tsrdb.CorruptionError, match=r"side file 'tokenizer/größe\.json'"):
        tsrdb.open(store).files["tokenizer/größe.json"]
    with pytest.raises(tsrdb.CorruptionError, match="pass files="):
        tsrdb.save(store, STATE)
    tsrdb.save(store, STATE, files=FILES)
    assert files_of(store) == FILES


def test_checkpoints_inherit_them_from_the_last_sound_one(store, caplog):
    config = bytearray(b"first")
    with tsrdb.CheckpointManager(store, keep_last=2, verify_kept=False) as manager:
        manager.save(1, STATE, files={"config": config}, background=True)
        config[:] = b"later"
        manager.save(2, STATE, background=True)
        manager.save(3, STATE, files=FILES)
        damage(store, np.frombuffer(TOKENIZER, np.uint8))
        manager.save(4, STATE)
    assert manager.steps() == [3, 4]
    assert files_of(store, manager.collection(4)) == {"config": b"first"}
    assert "tokenizer/größe.json" in caplog.text


def test_a_configuration_that_is_changed_in_the_metadata_reaches_its_file(store):
    tsrdb.save(store, STATE, files=FILES)
    tsrdb.save(store, STATE, metadata={"config.json": '{"size": 5}', "generation_config.json": "{}"})
    assert files_of(store) == FILES | {"config.json": b'{"size": 5}'}

    with tsrdb.transaction(store) as txn:
        txn.set_metadata("config.json", {"size": 6})
    assert files_of(store)["config.json"] == b'{"size": 6}'

    with tsrdb.transaction(store) as txn:
        txn.put_file("config.json", b'{"size": 7}')
    with tsrdb.open(store) as snapshot:
        tsrdb.save(store, STATE, metadata=snapshot.metadata)
    assert files_of(store)["config.json"] == b'{"size": 7}'
