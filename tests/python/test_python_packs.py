"""A pack stands in for a store wherever Python reads one."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import tsrdb


@pytest.fixture
def pack(tmp_path):
    weight = torch.arange(6.0).reshape(2, 3)
    state = {"model": {"embed": weight, "head": weight}, "step": 7}
    tsrdb.save(tmp_path / "s", state, "step-7", metadata={"loss": 0.5}, files={"tok/vocab.txt": b"a\n"})
    tsrdb.export_file(tmp_path / "s", tmp_path / "m.tsrpack", "step-7")
    return tmp_path / "m.tsrpack"


def test_a_pack_keeps_structure_ties_metadata_and_side_files(pack, tmp_path):
    tsrdb.import_files(tmp_path / "imported", pack)
    tsrdb.copy(pack, tmp_path / "copied")
    for path in (pack, tmp_path / "imported", tmp_path / "copied"):
        tsrdb.verify(path)
        state = tsrdb.load(path, framework="torch")
        assert state["step"] == 7 and state["model"]["head"].tolist() == [[0, 1, 2], [3, 4, 5]]
        assert state["model"]["embed"].data_ptr() == state["model"]["head"].data_ptr()
        with tsrdb.open(path) as snapshot:
            assert snapshot.metadata == {"loss": 0.5} and len(snapshot) == 2
            assert {name: bytes(data) for name, data in snapshot.files.items()} == {"tok/vocab.txt": b"a\n"}


def test_the_safetensors_interface_maps_a_pack_in_place(pack):
    tensor = tsrdb.safe_open(pack, "numpy").get_tensor("model.head")
    [mapping] = [
        line
        for line in Path("/proc/self/maps").read_text().splitlines()
        if tensor.ctypes.data in range(*(int(end, 16) for end in line.split()[0].split("-")))
    ]
    assert mapping.endswith(str(pack))


def test_writing_to_a_loaded_tensor_leaves_the_pack_as_it_is(pack):
    before = pack.read_bytes()
    tsrdb.load(pack, framework="torch")["model"]["head"].zero_()
    with pytest.raises(tsrdb.Error, match="read-only"):
        tsrdb.save(pack, {"w": np.ones(1)})
    assert pack.read_bytes() == before


def test_a_snapshot_outlasts_its_pack_and_sees_the_next(pack, tmp_path):
    old = tsrdb.open(pack)
    tsrdb.save(tmp_path / "s", {"w": np.ones(1)})
    tsrdb.export_file(tmp_path / "s", pack, force=True)
    assert old.changed() and list(old.refresh()) == ["w"]
    assert list(pickle.loads(pickle.dumps(old))) == list(old) == ["model.embed", "model.head"]


def test_a_cut_pack_is_a_corruption_error(pack, tmp_path):
    pack.write_bytes(pack.read_bytes()[:-1])
    for call in (tsrdb.open, tsrdb.load, tsrdb.verify, lambda path: tsrdb.import_files(tmp_path / "new", path)):
        with pytest.raises(tsrdb.CorruptionError, match="cut short"):
            call(pack)
