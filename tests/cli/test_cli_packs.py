"""A pack stands in for a store in every command that reads, and goes through pipes."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from payloads import f32


@pytest.fixture
def pack(cli, store, tmp_path):
    cli("tie", store, "layer.weight", "head.weight")
    cli("meta", store, "layer.bias", "--set", "note=x")
    report = cli.json("export", store, tmp_path / "m.tsrpack")
    assert report == {"format": "pack", "tensors": 5, "bytes": (tmp_path / "m.tsrpack").stat().st_size, "file_count": 1}
    return tmp_path / "m.tsrpack"


def test_every_reading_command_takes_a_pack(cli, store, pack, tmp_path):
    for command, *args in (["ls"], ["meta"], ["show", "head.weight"], ["show", "layer.bias"], ["verify", "--finite"]):
        assert cli.json(command, pack, *args, "-c", "main") == cli.json(command, store, *args)
    assert cli("cat", pack, "layer.bias", "--slice", "1:").stdout == f32(0.25, -1)
    assert cli.json("diff", pack, store) == cli.json("diff", store, pack) == []
    assert cli("newest", pack).stdout == b"main\n"
    [listed], info = cli.json("collections", pack), cli.json("info", pack)
    assert (listed["name"], listed["tensors"], listed["stored_bytes"]) == ("main", 5, pack.stat().st_size)
    assert (info["files"], info["stored_bytes"], info["reclaimable_bytes"]) == (1, pack.stat().st_size, 0)
    for source, name in ((store, "a.npz"), (pack, "b.npz")):
        cli("export", source, tmp_path / name)
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def test_import_and_cp_lose_nothing(cli, store, pack, tmp_path):
    cli("quantize", store, "--scheme", "int8-affine", "--axis", "0", "--to", "int8")
    cli("export", store, tmp_path / "int8.tsrpack", "-c", "int8")
    for path in (pack, tmp_path / "int8.tsrpack"):
        cli("cp", path, tmp_path / "copied", "--to", "v")
        cli("import", tmp_path / "imported", path, "-c", "v", "--replace")
        cli("import", tmp_path / "piped", "/dev/stdin", "-c", "v", "--replace", input=path.read_bytes())
        for name in ("copied", "imported", "piped"):
            assert cli("export", tmp_path / name, "-", "--format", "pack", "-c", "v").stdout == path.read_bytes()


def test_import_takes_a_part_of_a_pack(cli, pack, new_store):
    cli("import", new_store, pack, "--glob", "*.bias", "--prefix", "p.", "--cast", "f64")
    assert [(tensor["name"], tensor["dtype"]) for tensor in cli.json("ls", new_store)] == [("p.layer.bias", "f64")]


def test_an_export_may_convert_on_its_way_into_a_pack(cli, pack, new_store, tmp_path):
    cli("import", new_store, pack, "--cast", "bf16", "--glob", "*.*")
    before = set(tmp_path.iterdir())
    cli("export", pack, tmp_path / "half.tsrpack", "--cast", "bf16", "--glob", "*.*")
    assert set(tmp_path.iterdir()) - before == {tmp_path / "half.tsrpack"}
    assert cli("export", new_store, "-", "--format", "pack").stdout == (tmp_path / "half.tsrpack").read_bytes()


def test_a_pack_goes_into_any_pipe(cli, store, pack, tmp_path):
    assert cli("export", store, "/dev/stdout", "--format", "pack").stdout == pack.read_bytes()
    with (tmp_path / "redirected").open("wb") as file:
        subprocess.run([cli.path, "export", store, "/dev/stdout", "--format", "pack"], stdout=file, check=True)
    assert (tmp_path / "redirected").read_bytes() == pack.read_bytes()
    os.mkfifo(tmp_path / "fifo.tsrpack")
    with ThreadPoolExecutor() as pool:
        received = pool.submit((tmp_path / "fifo.tsrpack").read_bytes)
        cli("export", store, tmp_path / "fifo.tsrpack")
    assert received.result() == pack.read_bytes()
    assert "No space" in cli("export", store, "/dev/full", "--format", "pack", status=1).stderr
    for extra in (["--format", "npz"], [], ["--format", "pack", "--json"]):
        assert cli("export", store, "-", *extra, status=2).stdout == b""


def test_a_pack_is_not_changed(cli, store, pack, model, tmp_path):
    before = pack.read_bytes()
    for args in (["rm", pack, "step"], ["import", pack, model], ["cp", store, pack], ["gc", pack], ["repair", pack]):
        assert "is a pack, which is read-only" in cli(*args, status=1).stderr
    assert "exists" in cli("export", store, pack, status=1).stderr
    assert "export" in cli("cp", store, tmp_path / "new.tsrpack", status=1).stderr
    assert pack.read_bytes() == before and not (tmp_path / "new.tsrpack").exists()


@pytest.mark.parametrize("harm", ["empty", "cut early", "cut late", "magic", "padding", "payload", "index"])
def test_a_damaged_pack_is_damage_and_creates_no_store(cli, pack, new_store, harm):
    data = bytearray(pack.read_bytes())
    bias = data.index(f32(0.5, 0.25, -1))
    flips = {"magic": 1, "padding": bias + 12, "payload": bias, "index": data.index(b"layer.bias")}
    if harm in flips:
        data[flips[harm]] ^= 1
    pack.write_bytes(data[: {"empty": 0, "cut early": 5, "cut late": -1}.get(harm)])
    for args in (["verify", pack], ["cp", pack, new_store], ["import", new_store, pack]):
        assert "tsrdb repair" not in cli(*args, status=3).stderr
    assert {finding["file"] for finding in cli.json("verify", pack, status=3)["findings"]} == {pack.name}
    cli("cat", pack, "layer.bias", status=0 if harm == "padding" else 3)
    assert not new_store.exists()
