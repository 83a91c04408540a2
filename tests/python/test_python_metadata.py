"""Metadata that is read and saved again keeps its types, and is otherwise the plain value."""

import copy
import json
import pickle

import gguf
import numpy as np
import pytest
from exact_comparison import assert_same
from gguf import GGUFValueType as Type

import tsrdb

VALUES = {
    Type.UINT8: 255,
    Type.INT8: -128,
    Type.UINT16: 1,
    Type.INT16: -300,
    Type.UINT32: 4096,
    Type.INT32: -1,
    Type.UINT64: 5,
    Type.INT64: -(2**63),
    Type.FLOAT32: float(np.float32(1e-5)),
    Type.FLOAT64: 0.1,
    Type.BOOL: True,
    Type.STRING: "é\0",
}
PLAIN = {
    "general.architecture": "llama",
    **{f"one.{kind.name}": value for kind, value in VALUES.items()},
    **{f"many.{kind.name}": [value, type(value)()] for kind, value in VALUES.items()},
}


def finish(writer, path):
    writer.add_tensor("w", np.ones(2, "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def original(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "llama")
    for kind in VALUES:
        writer.add_key_value(f"one.{kind.name}", PLAIN[f"one.{kind.name}"], kind)
        writer.add_key_value(f"many.{kind.name}", PLAIN[f"many.{kind.name}"], Type.ARRAY, kind)
    return finish(writer, tmp_path / "in.gguf")


@pytest.fixture
def read(original, tmp_path):
    tsrdb.import_files(tmp_path / "in.tsr", original)
    return tsrdb.open(tmp_path / "in.tsr").metadata


def fields(path):
    return {key: (field.types, field.contents()) for key, field in gguf.GGUFReader(path).fields.items()}


@pytest.fixture
def saved(tmp_path):
    def save(metadata):
        tsrdb.save(tmp_path / "out.tsr", {"w": np.ones(2, "f4")}, metadata=metadata)
        tsrdb.export_file(tmp_path / "out.tsr", tmp_path / "out.gguf", force=True)
        return fields(tmp_path / "out.gguf")

    return save


def through(module):
    return lambda values: module.loads(module.dumps(values))


@pytest.mark.parametrize("carry", [dict, copy.deepcopy, through(json), through(pickle)])
def test_every_type_survives_being_saved_again(original, read, saved, carry):
    assert saved(carry(read)) == fields(original)


def test_types_survive_a_transaction_and_a_tensor(cli, tmp_path):
    given = {"count": np.uint16(3), "scale": np.float32(0.5), "none": np.zeros(0, "i1"), "json": [1, "a"]}
    with tsrdb.transaction(tmp_path / "s") as txn:
        txn.put("w", np.ones(1), metadata=given)
    with tsrdb.transaction(tmp_path / "s") as txn:
        for key, value in tsrdb.open(tmp_path / "s").view("w").metadata.items():
            txn.set_metadata(key, value)
    assert cli.json("meta", tmp_path / "s") == cli.json("meta", tmp_path / "s", "w")


def test_the_values_are_plain(read):
    assert_same(read, dict(sorted(PLAIN.items())))


def test_a_number_keeps_its_type_and_a_new_one_takes_the_last_that_fits(cli, tmp_path):
    for name, number in {"a": np.uint8(1), "b": np.int16(2), "c": np.float32(2), "d": np.float32("nan")}.items():
        tsrdb.save(tmp_path / "in", {}, name, metadata={"n": number})
    numbers = [tsrdb.open(tmp_path / "in", name).metadata["n"] for name in "abcd"]
    for number, expected in zip(
        [*numbers, 3, 2**15, 0.5, 0.1, True],
        ["u8", "i16", "f32", "f32", "i16", "i64", "f32", "f64", "bool"],
        strict=True,
    ):
        tsrdb.save(tmp_path / "out", {}, metadata={"n": number})
        assert cli.json("meta", tmp_path / "out")["n"]["type"] == expected


def test_an_edited_list_keeps_its_type_while_that_holds_its_items(read, saved, tmp_path):
    read["many.STRING"].append("<new>")
    read["many.FLOAT32"].append(-1000)
    read["many.INT32"].append(4)
    got = saved(read)
    assert got["many.STRING"] == ([Type.ARRAY, Type.STRING], ["é\0", "", "<new>"])
    assert got["many.FLOAT32"] == ([Type.ARRAY, Type.FLOAT32], [VALUES[Type.FLOAT32], 0, -1000])
    assert got["many.INT32"] == ([Type.ARRAY, Type.INT32], [-1, 0, 4])

    for name, item in {"UINT8": 256, "UINT64": -1, "INT32": 0.5, "FLOAT32": 0.1, "BOOL": 2, "STRING": None}.items():
        read[f"many.{name}"].append(item)
    saved(read)
    assert tsrdb.open(tmp_path / "out.tsr").metadata == read


def test_a_type_that_was_seen_changes_no_other_value(read, tmp_path):
    others = [0.1, 1e300, 3, -1, 2**63, -0.0, True, [1, 2], [0.1], [True], [], ["a", 1], ["\udcc3\udca9"], [[1]]]
    for value in others:
        assert tsrdb.open(tmp_path / "in.tsr").metadata == read
        tsrdb.save(tmp_path / "other", {}, metadata=dict.fromkeys(read, value))
        assert {repr(found) for found in tsrdb.open(tmp_path / "other").metadata.values()} == {repr(value)}


def test_an_edited_model_has_the_types_that_the_gguf_package_gives(saved, tmp_path):
    def write(name, context, epsilon, frequency):
        writer = gguf.GGUFWriter(tmp_path / name, "llama")
        writer.add_block_count(1)
        writer.add_context_length(context)
        writer.add_layer_norm_rms_eps(epsilon)
        writer.add_rope_freq_base(frequency)
        writer.add_array("nested", [[1, 2], [3]])
        return finish(writer, tmp_path / name)

    tsrdb.import_files(tmp_path / "s", write("before.gguf", 2048, 1e-5, 1e4))
    edits = {"context_length": 8192, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 500_000}
    metadata = tsrdb.open(tmp_path / "s").metadata | {f"llama.{key}": value for key, value in edits.items()}
    assert saved(metadata) == fields(write("after.gguf", 8192, 1e-6, 5e5))
