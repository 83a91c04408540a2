"""Files that Flax wrote come in with the arrays and the plain values that it was given."""

import importlib
import json
import shutil

import numpy as np
import pytest
from interchange import SAMPLES, all_described
from samples.make_keras_and_flax import flax_arrays, flax_state
from stored_values import Importer


@pytest.fixture
def imported(cli):
    return Importer(cli)


@pytest.fixture
def tsrdb(build, monkeypatch):
    monkeypatch.syspath_prepend(build / "python")
    return importlib.import_module("tsrdb")


def read(name):
    return (SAMPLES / f"flax-{name}.msgpack").read_bytes()


@pytest.fixture
def written(tmp_path):
    def write(data, name="a.msgpack"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def exactly(value):
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    if isinstance(value, list):
        return list, [exactly(item) for item in value]
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else (type(value), value)


@pytest.mark.parametrize("name", ["arrays", "chunked"])
def test_every_dtype_comes_in_equal_whole_or_in_chunks(imported, written, name):
    assert (b"__msgpack_chunked_array__" in read(name)) == (name == "chunked")
    assert imported(written(read(name), "checkpoint_100")) == all_described(flax_arrays())
    assert imported.structure() is None


def test_nesting_scalars_and_plain_values_load_as_they_were(tsrdb, imported, written):
    names = {"params.Dense_0.kernel", "params.Dense_0.bias", "count", "none", "layers.0", "layers.1.3", "layers.1.-4"}
    assert imported(written(read("state"))).keys() == names
    assert exactly(tsrdb.load(imported.store)) == exactly(flax_state())


def test_a_train_state_loads_as_its_state_dict(tsrdb, imported, written):
    imported(written(read("training")))
    state = tsrdb.load(imported.store)
    assert (state["step"], state["opt_state"]["1"], state["opt_state"]["0"]["count"]) == (0, {}, 0)
    assert exactly(state["params"]["kernel"]) == exactly(np.ones((3, 2), "f4"))


def test_a_shard_index_joins_its_names_with_slashes(imported, written):
    written(read("training"), "m/flax_model-00001-of-00002.msgpack")
    written(read("arrays"), "m/flax_model-00002-of-00002.msgpack")
    listed = {"params/kernel": "flax_model-00001-of-00002.msgpack", "int8": "flax_model-00002-of-00002.msgpack"}
    index = written(json.dumps({"weight_map": listed}).encode(), "m/flax_model.msgpack.index.json")
    assert {"params.kernel", *flax_arrays()} <= imported(index.parent).keys()


def test_a_directory_with_a_copy_in_hdf5_gives_one_model(imported, written):
    folder = written(read("arrays"), "m/flax_model.msgpack").parent
    shutil.copy(SAMPLES / "keras-bf16.weights.h5", folder / "tf_model.h5")
    assert all(name.startswith("layers/") for name in imported(folder))
    assert "left out flax_model.msgpack" in imported.remarks


@pytest.mark.parametrize("name", ["state", "chunked"])
def test_a_file_cut_short_is_refused(imported, written, name):
    for size in range(40, len(read(name)), 211):
        assert "is truncated" in imported.refusal(written(read(name)[:size]))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("arrays", b"\x92\x03\x07\xa4int8", b"\x92\x03\x08\xa4int8", "has 21 bytes, expected 24"),
        ("arrays", b"\x07\xa4int8", b"\x07\xa4str8", "cannot take 'int8': a store has no dtype for its str8"),
        ("chunked", b"\xa11\x07", b"\xa11\x06", "has 21 bytes, expected 18"),
        ("chunked", b"\xa11\x07", b"\xa12\x07", "has the key '2', expected '1'"),
        ("chunked", b"\x11\xa4int8", b"\x11\xa4bool", "has another dtype than the first"),
        ("chunked", b"\xa6chunks", b"\xa6pieces", "is not just a shape and chunks"),
        ("state", b"x" * 14, b"PLACEHOLDER://", "cannot take 'plain.8': its values are in a TensorStore directory"),
    ],
)
def test_what_is_inconsistent_or_elsewhere_is_refused(imported, written, name, old, new, message):
    assert old in read(name)
    assert message in imported.refusal(written(read(name).replace(old, new, 1)))


def test_deep_nesting_and_huge_counts_are_refused(imported, written):
    assert "past the limit of 128 levels" in imported.refusal(written(b"\x81\x01" * 5000))
    assert "is truncated" in imported.refusal(written(b"\xdd\xff\xff\xff\xff\x01"))
