"""ls, show, diff, meta and quantize."""

import fnmatch
import json
import math
import statistics
import struct

import pytest
from invocations import collections, names, put
from payloads import f32, floats
from safetensors_files import write_safetensors


@pytest.mark.parametrize("place", ["store", "model"])
def test_ls_lists_headers_in_order(cli, request, place):
    path = request.getfixturevalue(place)
    assert cli.json("ls", path) == [
        {"name": "layer.bias", "dtype": "f32", "shape": [3], "nbytes": 12},
        {"name": "layer.weight", "dtype": "f32", "shape": [2, 3], "nbytes": 24},
        {"name": "nothing", "dtype": "f16", "shape": [0, 4], "nbytes": 0},
        {"name": "step", "dtype": "i64", "shape": [], "nbytes": 8},
    ]
    assert cli("ls", path, "[ls]*").stdout.decode().splitlines() == [
        "layer.bias    f32  [3]     12 B",
        "layer.weight  f32  [2, 3]  24 B",
        "step          i64  []       8 B",
    ]


def test_ls_streams_many_names_and_its_prefix_loses_no_match(cli, new_store, tmp_path):
    every = [f"h.{i}.weight" for i in range(20_000)] + ["", "H", "a*b", "a/b", ".hidden", "é", "z" * 510]
    cli("import", new_store, write_safetensors(tmp_path / "m", dict.fromkeys(every, ("U8", [1], b"x"))))
    every.sort(key=str.encode)
    assert names(cli, new_store) == every
    assert len(cli("ls", new_store).stdout.splitlines()) == len(every)
    for glob in ["h.1999*", "h.?.weight", "*.77.*", "h.[12].*", "a*", "*hidden", "é*", "H", "", "q*", "z" * 600]:
        assert names(cli, new_store, glob) == [name for name in every if fnmatch.fnmatchcase(name, glob)]
    assert names(cli, new_store, "a\\*b") == ["a*b"]


def test_ls_of_an_empty_store_is_empty(cli, store):
    cli("drop", store, "-c", "main")
    assert cli.json("ls", store) == []
    assert cli("ls", store).stdout == b""
    assert cli.json("collections", store) == []
    cli("ls", store, "-c", "main", status=1)


def test_reading_a_missing_store_fails_and_creates_none(cli, new_store):
    for args in [("ls",), ("info",), ("verify",), ("gc",), ("repair",), ("rm", "a"), ("meta", "--set", "a=b")]:
        assert str(new_store) in cli(args[0], new_store, *args[1:], status=1).stderr
    assert not new_store.exists()


def test_sizes_are_readable(cli, new_store):
    sizes = {1023: "1023 B", 1024: "1.0 KiB", 1536: "1.5 KiB", (1 << 20) - 1: "1.0 MiB"}
    for size, text in sizes.items():
        put(cli, new_store, "t", bytes(size))
        assert cli("ls", new_store).stdout.decode().endswith(f"  {text}\n")


@pytest.mark.parametrize("place", ["store", "model"])
def test_show_gives_header_values_and_statistics(cli, request, place):
    path, values = request.getfixturevalue(place), [1, -2, 3, 0, 5, -6]
    text = " ".join(cli("show", path, "layer.weight").stdout.decode().split())
    for part in ["name layer.weight dtype f32 shape [2, 3] size 24 B", "[[", "min -6 max 5", "zeros 1", "|#"]:
        assert part in text
    stats = cli.json("show", path, "layer.weight")["stats"]
    assert sum(stats.pop("histogram")) == 6
    expected = {"min": -6, "max": 5, "mean": statistics.mean(values), "std": statistics.pstdev(values)}
    assert stats == pytest.approx({**expected, "count": 6, "zeros": 1, "nans": 0, "infinities": 0})
    assert cli.json("show", path, "layer.weight", "--slice", "0")["stats"]["min"] == -2


def test_show_copes_with_tensors_that_have_no_statistics(cli, store):
    put(cli, store, "wild", f32(math.nan, math.inf), dtype="f32", shape=2)
    put(cli, store, "opaque", b"\xab", dtype="bits8")
    stats = cli.json("show", store, "wild")["stats"]
    assert (stats["min"], stats["nans"], stats["infinities"]) == (None, 1, 1)
    assert cli.json("show", store, "nothing")["stats"]["count"] == 0
    assert cli.json("show", store, "opaque")["stats"] is None
    assert b"ab" in cli("show", store, "opaque").stdout


def test_show_elides_unless_asked_for_all(cli, new_store):
    put(cli, new_store, "t", f32(*range(2000)), dtype="f32", shape=2000)
    assert b"1234" not in cli("show", new_store, "t").stdout
    assert b"1234" in cli("show", new_store, "t", "--full").stdout


@pytest.mark.parametrize("before", ["store", "model"])
def test_diff_names_each_change(cli, request, store, before):
    cli("cp", store, store, "--to", "next")
    args = ("diff", request.getfixturevalue(before), store, "--to", "next")
    assert cli(*args, "--exit-code").stdout == b""
    put(cli, store, "layer.bias", f32(1, 2, 3), "-c", "next", dtype="f32", shape=3)
    put(cli, store, "step", b"ab", "-c", "next")
    put(cli, store, "zeta", b"z", "-c", "next")
    cli("rm", store, "nothing", "-c", "next")
    assert cli.json(*args) == [
        {"name": "layer.bias", "change": "changed", "differs": ["values"]},
        {"name": "nothing", "change": "removed", "differs": []},
        {"name": "step", "change": "changed", "differs": ["dtype", "shape"]},
        {"name": "zeta", "change": "added", "differs": []},
    ]
    assert b"i64 [] -> u8 [2]" in cli(*args, "--exit-code", status=1).stdout


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("string", "a=b é", "a=b é"),
        ("string", "", ""),
        ("bool", "true", True),
        ("i8", "-128", -128),
        ("i64", str(-(2**63)), -(2**63)),
        ("u64", str(2**64 - 1), 2**64 - 1),
        ("f32", "0.10000000149011612", floats(f32(0.1))[0]),
        ("f64", "0.30000000000000004", 0.1 + 0.2),
        ("f64", "-inf", "-inf"),
        ("json", '{"a": [1]}', '{"a": [1]}'),
    ],
)
def test_metadata_keeps_its_type_and_value(cli, store, kind, text, value):
    cli("meta", store, "--set", f"key={text}", "--type", kind)
    assert cli.json("meta", store)["key"] == {"type": kind, "value": value}
    assert cli("meta", store, "--get", "key").stdout.decode() == text + "\n"


def test_metadata_is_edited_in_one_commit(cli, store, model):
    assert cli("meta", model).stdout == cli("meta", store).stdout == b"format  string  pt\n"
    generation = cli.json("info", store)["generation"]
    assert cli.json("meta", store, "--set", "a=1", "--set", "b=2", "--unset", "format")["generation"] == generation + 1
    cli("meta", store, "step", "--set", "unit=epoch", "--type", "bytes")
    assert list(cli.json("meta", store)) == ["a", "b"]
    assert cli.json("show", store, "step")["metadata"] == {"unit": {"type": "bytes", "value": b"epoch".hex()}}
    cli("meta", store, "--set", "a=1", "-c", "typo", status=1)
    assert collections(cli, store) == ["main"]


def test_quantize_keeps_exact_parameters_and_passes_the_rest_through(cli, store):
    report = cli.json("quantize", store, "*.weight", "--scheme", "int8-symmetric", "--to", "small")
    rows = {row["name"]: row for row in cli.json("ls", store, "-c", "small")}
    assert [row["dtype"] for row in rows.values()] == ["f32", "qint8", "f16", "i64"]
    scale = floats(f32(6 / 127))[0]
    quant = {"scheme": "int8-symmetric", "scale": scale, "zero_point": 0, "scale_dtype": "f32"}
    assert rows["layer.weight"]["quant"] == quant
    assert struct.unpack("3b", cli("cat", store, "layer.weight", "-c", "small", "--slice", "1").stdout) == (
        0,
        106,
        -127,
    )
    restored = floats(cli("cat", store, "layer.weight", "-c", "small", "--as", "f32").stdout)
    error = max(abs(a - b) for a, b in zip(restored, [1, -2, 3, 0, 5, -6], strict=True))
    assert [row["max_error"] for row in report["tensors"] if row["quantized"]] == [pytest.approx(error, rel=1e-4)]
    assert (report["bytes_before"], report["bytes_after"]) == (44, 44 - 24 + 6 + 4)
    assert b"-127" in cli("show", store, "layer.weight", "-c", "small", "--raw").stdout


@pytest.mark.parametrize(
    ("scheme", "options", "block", "count"),
    [
        ("int8-affine", ["--axis", "0"], [1, 3], 2),
        ("int8-symmetric", ["--axis", "-1"], [2, 1], 3),
        ("int4-symmetric", ["--group", "2"], [1, 2], 4),
    ],
)
def test_quantize_takes_axes_and_groups(cli, store, scheme, options, block, count):
    text = cli("quantize", store, "--scheme", scheme, "--to", "small", *options).stdout.decode()
    assert text.count("largest error") == 2
    assert "quantized 2 of 4 tensors" in text
    quant = cli.json("ls", store, "layer.weight", "-c", "small")[0]["quant"]
    assert quant == {"scheme": scheme, "block": block, "count": count, "scale_dtype": "f32"}


def test_a_nan_fails_quantize_and_is_found_by_verify(cli, store):
    cli("verify", store, "--finite")
    put(cli, store, "wild", f32(1, 2, 3, 4, math.nan, -math.inf), dtype="f32", shape="2,3")
    assert "wild" in cli("quantize", store, "--scheme", "int8-affine", "--to", "small", status=1).stderr
    assert collections(cli, store) == ["main"]
    cli("verify", store)
    assert b"'wild'" in cli("verify", store, "--finite", status=1).stdout
    found = {"collection": "main", "tensor": "wild", "nans": 1, "infinities": 1, "first": [1, 1]}
    assert cli.json("verify", store, "--finite", status=1) == {"findings": [], "not_finite": [found], "ok": False}


def test_arrays_in_metadata_are_previewed_and_given_in_full(cli, new_store, tmp_path):
    def text(value):
        return struct.pack("<Q", len(value.encode())) + value.encode()

    array, string, int16 = 9, 8, 3  # GGUF's type numbers.
    tokens = ["", "é\n"] + [f"token{i}" for i in range(100)]
    data = struct.pack("<4sIQQ", b"GGUF", 3, 0, 2)
    data += text("ids") + struct.pack("<IIQ2h", array, int16, 2, -1, 300)
    data += text("tokens") + struct.pack("<IIQ", array, string, len(tokens)) + b"".join(map(text, tokens))
    (vocabulary := tmp_path / "vocabulary.gguf").write_bytes(data + bytes(-len(data) % 32))
    cli("import", new_store, vocabulary)
    for path in [vocabulary, new_store]:
        listing = " ".join(cli("meta", path).stdout.decode().split())
        assert 'ids i16[2] [-1, 300] tokens string[102] ["", "é\\n", "token0"' in listing
        assert "token99" not in listing
        assert cli.json("meta", path)["ids"] == {"type": "i16", "value": [-1, 300]}
        assert json.loads(cli("meta", path, "--get", "tokens").stdout) == tokens
