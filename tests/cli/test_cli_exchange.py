"""import, export, put and cat."""

import json
import math
import resource
import struct

import pytest
from invocations import names, put
from payloads import f32, floats, noise
from safetensors_files import read_safetensors, write_safetensors, write_sparse_safetensors
from store_files import files_of

MIB = 1 << 20


def test_export_gives_back_what_was_imported(cli, store, tensors, tmp_path):
    out = tmp_path / "out.safetensors"
    result = cli.json("export", store, out)
    assert read_safetensors(out) == (tensors, {"format": "pt"})
    assert result == {"format": "safetensors", "tensors": 4, "bytes": out.stat().st_size, "file_count": 1}


def test_import_keeps_stdout_for_data(cli, new_store, model):
    done = cli("import", new_store, model)
    assert done.stdout == b""
    assert "imported 4 tensors (44 B" in done.stderr
    assert cli("import", new_store, model, "-q").stderr == ""
    result = cli.json("import", new_store, model, "-c", "next")
    generation = cli.json("collections", new_store)[-1]["generation"]
    expected = {"format": "safetensors", "tensors": 4, "bytes": 44, "files": [str(model)]}
    assert result == {"collection": "next", "generation": generation, **expected}


def test_import_overwrites_equal_names_and_replace_drops_the_rest(cli, store, tmp_path):
    update = write_safetensors(tmp_path / "update.safetensors", {"step": ("U8", [1], b"9")})
    cli("import", store, update)
    assert len(names(cli, store)) == 4
    assert cli("cat", store, "step").stdout == b"9"
    cli("import", store, update, "--replace")
    assert names(cli, store) == ["step"]


def test_import_filters_prefixes_and_casts(cli, new_store, model):
    cli("import", new_store, model, "--glob", "layer.*", "--prefix", "m.", "--cast", "f16")
    assert names(cli, new_store) == ["m.layer.bias", "m.layer.weight"]
    assert cli("cat", new_store, "m.layer.bias").stdout == struct.pack("<3e", 0.5, 0.25, -1)


def test_shards_go_out_and_come_back_as_a_directory(cli, store, new_store, tmp_path):
    folder = tmp_path / "sharded"
    folder.mkdir()
    cli("export", store, folder / "model.safetensors", "--shard-size", "24B")
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    shards = sorted(set(index["weight_map"].values()))
    assert len(shards) > 1
    cli("diff", store, folder, "--exit-code")
    (folder / shards[-1]).unlink()
    assert shards[-1] in cli("import", new_store, folder, status=1).stderr
    assert not new_store.exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-5], "truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        (lambda data: b"<!DOCTYPE html><html>Not found</html>", "HTML"),
        (lambda data: b"", "empty"),
    ],
)
def test_a_refused_file_names_the_cause_and_changes_nothing(cli, store, new_store, model, tmp_path, spoil, cause):
    bad = tmp_path / "bad.safetensors"
    bad.write_bytes(spoil(model.read_bytes()))
    before = files_of(store)
    for args in [("import", new_store, model, bad), ("import", store, bad, "--replace"), ("ls", bad)]:
        message = cli(*args, status=1).stderr
        assert "bad.safetensors" in message
        assert cause in message.replace(str(tmp_path), "")
    assert not new_store.exists()
    assert files_of(store) == before


def test_a_directory_that_is_not_a_store_is_left_alone(cli, model, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    (folder / "cat.jpg").write_bytes(b"meow")
    for args in [("import", folder, model), ("ls", folder), ("gc", folder), ("verify", folder), ("repair", folder)]:
        assert "not a" in cli(*args, status=1).stderr
    assert files_of(folder) == {"cat.jpg": b"meow"}


def test_import_with_its_arguments_swapped_says_so(cli, model, new_store):
    assert "the store comes first" in cli("import", model, new_store, status=1).stderr


def test_import_needs_less_memory_than_the_file(cli, new_store, tmp_path):
    big = write_sparse_safetensors(tmp_path / "big.safetensors", 160 * MIB)
    cli("import", new_store, big, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (96 * MIB, 96 * MIB)))
    assert cli.json("ls", new_store)[0]["nbytes"] == 160 * MIB
    cli("drop", new_store, "-c", "main")


def test_export_overwrites_only_by_force(cli, store, tensors, tmp_path):
    out = tmp_path / "out.safetensors"
    out.write_bytes(b"precious")
    assert "--force" in cli("export", store, out, status=1).stderr
    assert out.read_bytes() == b"precious"
    cli("export", store, out, "--force", "--glob", "step")
    assert read_safetensors(out)[0] == {"step": tensors["step"]}


def test_export_needs_a_known_suffix_or_a_format(cli, store, tensors, tmp_path):
    assert "--format" in cli("export", store, tmp_path / "out.what", status=2).stderr
    cli("export", store, tmp_path / "out.what", "--format", "safetensors")
    assert read_safetensors(tmp_path / "out.what")[0] == tensors


@pytest.mark.parametrize(
    ("text", "shape"),
    [("", []), ("[]", []), ("2,3", [2, 3]), ("[2, 3]", [2, 3]), ("(3,)", [3]), ("0,5", [0, 5]), ("1," * 32, [1] * 32)],
)
def test_put_takes_any_rank(cli, new_store, text, shape):
    payload = noise(2 * math.prod(shape), 1)
    put(cli, new_store, "t", payload, dtype="bf16", shape=text)
    assert cli.json("ls", new_store) == [{"name": "t", "dtype": "bf16", "shape": shape, "nbytes": len(payload)}]
    assert cli("cat", new_store, "t").stdout == payload


@pytest.mark.parametrize("size", [4 * MIB, 9 * MIB + 1])
def test_put_streams_a_long_payload(cli, new_store, size):
    put(cli, new_store, "t", payload := noise(size, 2))
    assert cli("cat", new_store, "t").stdout == payload


def test_put_stores_any_true_bool_as_1(cli, new_store):
    put(cli, new_store, "mask", b"\0\x01\x02\xff", dtype="bool")
    assert cli("cat", new_store, "mask").stdout == b"\0\x01\x01\x01"


@pytest.mark.parametrize(("needed", "given"), [(24, 0), (24, 23), (24, 25), (0, 3), (24, 9 * MIB), (9 * MIB, 100)])
def test_a_wrong_length_gives_both_numbers_and_creates_no_store(cli, new_store, needed, given):
    message = put(cli, new_store, "t", bytes(given), shape=needed, status=1).stderr
    assert f"needs {needed} bytes" in message
    assert f"has {given} bytes" in message
    assert not new_store.exists()


@pytest.mark.parametrize("given", [6 * MIB - 1, 6 * MIB + 1])
def test_a_long_payload_of_the_wrong_length_changes_nothing(cli, store, new_store, tmp_path, given):
    before = files_of(store)
    assert f"has {given} bytes" in put(cli, store, "step", bytes(given), shape=6 * MIB, status=1).stderr
    assert files_of(store) == before
    (tmp_path / "payload").write_bytes(bytes(given))
    with open(tmp_path / "payload", "rb") as file:
        assert f"has {given} bytes" in put(cli, new_store, "t", None, shape=6 * MIB, stdin=file, status=1).stderr
    assert not new_store.exists()


def test_put_gives_up_on_endless_input(cli, new_store):
    with open("/dev/zero", "rb") as zeros:
        assert "has at least" in put(cli, new_store, "t", None, shape=1, stdin=zeros, status=1).stderr


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("t", "4294967296,4294967296", "overflow"),
        ("t", "9" * 30, "overflow"),
        ("t", "1," * 33, "32"),
        ("n" * 511, "1", "510"),
        ("\udcff", "1", "UTF-8"),
    ],
)
def test_put_refuses_a_bad_header_before_creating_a_store(cli, new_store, name, shape, cause):
    assert cause in put(cli, new_store, name, b"x", shape=shape, status=1).stderr
    assert not new_store.exists()


@pytest.mark.parametrize("place", ["store", "model"])
@pytest.mark.parametrize(
    ("text", "values"),
    [("-1", [0, 5, -6]), (":,1", [-2, 5]), ("...,::-2", [3, 1, -6, 0]), ("0,2", [3]), ("5:9", [])],
)
def test_cat_slices_as_numpy_does(cli, request, place, text, values):
    assert floats(cli("cat", request.getfixturevalue(place), "layer.weight", "--slice", text).stdout) == values


def test_a_bad_slice_is_wrong_usage_and_an_index_outside_is_a_failure(cli, store):
    cli("cat", store, "layer.weight", "--slice", "a:b", status=2)
    assert cli("cat", store, "layer.weight", "--slice", "2", status=1).stdout == b""


def test_cat_converts(cli, store):
    assert cli("cat", store, "step", "--as", "f32").stdout == f32(7)
    assert cli("cat", store, "layer.bias", "--as", "f64", "--slice", "1:").stdout == struct.pack("<2d", 0.25, -1)
    put(cli, store, "opaque", b"x", dtype="bits8")
    assert "bits8" in cli("cat", store, "opaque", "--as", "f32", status=1).stderr
