"""docs/pack-format.md is exact enough to read packs, and to write the very bytes that tsrdb does."""

import random
import struct

import pytest
from plain_pack import read_pack, write_pack
from plain_reader import Tensor, read_store

U8 = 10


def vector(data, fields=None):
    return Tensor(U8, [len(data)], {0: data}, fields or {})


def test_the_plain_reader_reads_the_released_pack(repository):
    data = (repository / "tests/store/pack-1.tsrpack").read_bytes()
    tensors, metadata = read_pack(data)
    assert metadata == {"step": (6, False, 1, struct.pack("<I", 1200))}
    assert tensors["per_row"].parts[1] == struct.pack("<2f", 0.5, 0.25)
    assert tensors["per_row"].fields[2] == tensors["per_row.tied"].fields[2]
    assert tensors["tsrdb.files/config.json"] == vector(b"{}\n", {6: b""})
    assert write_pack(tensors, metadata) == data


@pytest.mark.parametrize("collection", ["main", "small"])
def test_the_plain_writer_gives_the_same_bytes(cli, repository, collection):
    store = repository / "tests/store/format-1.tsr"
    written = cli("export", store, "-", "--format", "pack", "-c", collection).stdout
    assert written == write_pack(*read_store(store)[collection])


def test_large_equal_and_no_parts_are_laid_out_as_specified(cli, tmp_path):
    chance = random.Random(1)
    large = chance.randbytes(1 << 20)
    tensors = {"": vector(b"x"), "a": vector(large), "b": vector(large[:262_145]), "c": vector(large)}
    for contents in ((tensors, {"long": (13, False, 1, chance.randbytes(300_001))}), ({}, {})):
        (tmp_path / "m.tsrpack").write_bytes(write_pack(*contents))
        cli("cp", tmp_path / "m.tsrpack", tmp_path / "store")
        written = cli("export", tmp_path / "store", "-", "--format", "pack").stdout
        assert read_pack(written) == contents and written == write_pack(*contents)


def with_key(key):
    return {"alter_entries": lambda entries: [entries[0], (key, entries[1][1])]}


def with_header(old, new):
    return {"alter_entries": lambda entries: [entries[0], (entries[1][0], entries[1][1].replace(old, new, 1))]}


@pytest.mark.parametrize(
    ("oddity", "status", "words"),
    [
        ({"ignorable": 4, "root_fields": b"\2\1x"}, 0, ""),
        ({"alter_entries": lambda entries: [(b"\0early", b"?"), *entries, (b"\7late", b"")]}, 0, ""),
        ({"version": 2}, 1, "version 2"),
        ({"needed": 4}, 1, "later tsrdb"),
        ({"root_fields": b"\3\0"}, 1, "later tsrdb"),
        ({"root_fields": b"\2\7"}, 3, "malformed"),
        ({"alter_entries": lambda entries: entries[::-1]}, 3, "malformed"),
        ({"alter_entries": lambda entries: entries[:1]}, 3, "malformed"),
        (with_key(b"\1a"), 3, "malformed"),
        (with_key(b"\1b\xff"), 3, "malformed"),
        (with_key(b"\1b\0"), 3, "malformed"),
        (with_key(b"\1" + b"b" * 511), 3, "malformed"),
        (with_key(b"\1c"), 3, "does not agree"),
        (with_header(b"\0\3\1\x12", b"\0\x7f\1\x12"), 3, "malformed"),
        (with_header(b"\0\3\1\x12", b"\0\0\1\x12"), 3, "malformed"),
        (with_header(b"\0\3\1\x12", b"\0\2\1\x12"), 3, "overlap"),
        (with_header(b"\x0a\1\x64", b"\x0a\1\x65"), 3, "wrong about its size"),
    ],
)
def test_right_checksums_do_not_make_a_pack_sound(cli, tmp_path, oddity, status, words):
    pack = tmp_path / "m.tsrpack"
    pack.write_bytes(write_pack({"a": vector(b"a" * 100), "b": vector(b"b" * 100)}, {}, **oddity))
    assert words in cli("cp", pack, tmp_path / "store", status=status).stderr
    cli("verify", pack, status=status)
