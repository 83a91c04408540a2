"""docs/format.md is exact enough to write another reader from."""

import random
import struct

from plain_reader import read_metadata, read_store, words


def test_the_plain_reader_reads_the_released_store(repository):
    store = read_store(repository / "tests/store/format-1.tsr")
    tensors, _ = store["main"]
    assert tensors["ramp"].parts[0] == bytes(i % 251 for i in range(300_000))
    assert tensors["ramp"].fields[2] == tensors["ramp.tied"].fields[2]
    assert f"filler.{0:0400}" not in tensors
    assert tensors[f"filler.{1:0400}"] == (9, [], {0: struct.pack("<I", 1000)}, {})

    tensors, metadata = store["small"]
    assert metadata == {"step": (6, False, 1, struct.pack("<I", 1200))}
    assert tensors["größe"] == (3, [3, 0], {}, {})
    per_row, per_tensor = tensors["per_row"], tensors["per_tensor"]
    assert per_row.fields == {1: bytes([2, 1, 7, 1, 0, 2]), 4: bytes([4, 3, 2, 0])}
    assert (per_row.parts[1], per_row.parts[2]) == (struct.pack("<2f", 0.5, 0.25), b"\xff\x01")
    assert read_metadata(per_row.parts[3]) == {"words": (12, True, 2, words(3, 8) + b"onethree")}
    assert per_tensor.fields[1] == bytes([2, 1, 7, 0, 0, 1]) + struct.pack("<f4xb7x", 0.5, -1)


def test_the_plain_reader_follows_a_store_through_its_life(cli, tmp_path):
    store, chance, expected = tmp_path / "s.tsr", random.Random(1), {}
    for step in range(40):
        name = f"t{chance.randrange(8)}"
        if name in expected and step % 4 == 0:
            cli("rm", store, name)
            del expected[name]
        else:
            expected[name] = chance.randbytes(chance.choice([1, 5000, 262_144, 262_145, 1_100_000]))
            cli("put", store, name, "--dtype", "u8", "--shape", len(expected[name]), input=expected[name])
        if step % 10 == 9:
            cli("cp", store, store, "--to", "copy")
            cli("gc", store)
        tensors, _ = read_store(store)["main"]
        assert {name: tensor.parts[0] for name, tensor in tensors.items()} == expected


def test_the_plain_reader_finds_a_side_file(cli, tmp_path):
    cli("files", tmp_path / "s.tsr", "a/config.json", "--put", input=b"{}")
    assert read_store(tmp_path / "s.tsr")["main"][0] == {"tsrdb.files/a/config.json": (10, [2], {0: b"{}"}, {6: b""})}
