"""ztensor in and out, against the ztensor package and files that its first releases wrote."""

import hashlib
import json
import math
import struct

import cbor2
import gguf
import numpy as np
import pytest
import xxhash
import ztensor
from interchange import SAMPLES, all_described, contents, described, imported, metadata, put, refusal, sample

MAGIC = b"\x89ZT2\r\n\x1a\n"
SEEKABLE = "zt.zstd-seekable/1"
TYPES = {
    name: (name, None) for name in ("f64", "f32", "f16", "bf16", "i64", "i32", "i16", "i8", "u64", "u32", "u16", "u8")
}
TYPES |= {
    name: ("u8", name) for name in ("bool", "f8_e4m3fn", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz", "f8_e8m0", "f4_e2m1")
}
TYPES |= {"c64": ("f32", "complex64"), "c128": ("f64", "complex128")}
TENSORS = all_described({name: sample(name, (3, 5)) for name in TYPES})
TENSORS |= all_described({"scalar": sample("f32", ()), "empty": sample("u8", (0, 2)), "权重/a b": sample("i8", (2,))})
TENSORS["several frames"] = described(np.arange(700_000, dtype=np.int32))
DATA = bytes(range(8))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zt"


def container(manifest, blob=DATA, version=2):
    """A file with one blob at byte 4096 and the manifest at 8192."""
    encoded = manifest if isinstance(manifest, bytes) else cbor2.dumps(manifest, canonical=True)
    footer = struct.pack("<QQQII", 8192, len(encoded), xxhash.xxh3_64_intdigest(encoded), version, 0)
    return MAGIC.ljust(4096, b"\0") + blob.ljust(4096, b"\0") + encoded + footer + MAGIC


def one_object(shape=(8,), **part):
    return {
        "objects": {
            "w": {"shape": shape, "layout": "dense", "parts": {"data": {"blob": [4096, 8], "dtype": "u8"} | part}}
        }
    }


@pytest.mark.parametrize("encoding", [None, SEEKABLE])
def test_every_dtype_imports_equal(cli, path, encoding):
    with ztensor.Writer(str(path), canonical=False) as writer:
        for name, (dtype, shape, payload) in TENSORS.items():
            writer.add(name, payload, shape, *TYPES[dtype], encoding=encoding)
    assert contents(cli, imported(cli, path.rename(path.with_name("no suffix")))) == TENSORS


def test_only_the_last_manifest_of_an_appended_file_counts(cli, path):
    for name, options in (("first", {}), ("second", {"append": True})):
        with ztensor.Writer(str(path), canonical=False, **options) as writer:
            writer.add(name, DATA, [8], "u8")
    assert contents(cli, path) == dict.fromkeys(["first", "second"], ("u8", [8], DATA))


def test_equal_tensors_that_share_a_blob_are_not_tied(cli, path):
    with ztensor.Writer(str(path)) as writer:
        writer.add("a", DATA, [8], "u8")
        writer.add("b", DATA, [8], "u8")
    with ztensor.open(str(path)) as source:
        assert source["a"].location.offset == source["b"].location.offset
    assert "tied_to" not in cli.json("show", imported(cli, path), "a")


def test_other_layouts_come_in_as_their_parts(cli, path):
    arrays = {"indices": np.uint32([0, 2, 1]), "indptr": np.uint32([0, 2, 3]), "values": np.float32([1, 2, 3])}
    parts = {name: {"data": array.tobytes(), "dtype": described(array)[0]} for name, array in arrays.items()}
    with ztensor.Writer(str(path)) as writer:
        writer.add_object("m", [2, 3], parts, layout="zt.sparse_csr/1", attributes={"note": "kept"})
    store = imported(cli, path)
    assert contents(cli, store) == {f"m.{name}": described(array) for name, array in arrays.items()}
    assert metadata(cli, store, "m.indptr") == {
        "note": ("string", "kept"),
        "tsrdb.part": ("string", "indptr"),
        "tsrdb.layout": ("string", "zt.sparse_csr/1"),
        "tsrdb.layout_shape": ("u64", [2, 3]),
    }


def test_ggml_blocks_keep_their_dtype_in_and_out(cli, path):
    blocks, attributes = sample("u8", (68,)).tobytes(), {"elems_per_block": 32, "block_bytes": 34}
    with ztensor.Writer(str(path)) as writer:
        writer.add_object("q", [2, 32], {"data": {"data": blocks, "dtype": "u8"}}, "gguf.q8_0/1", attributes)
    store = imported(cli, path)
    assert contents(cli, store) == {"q": ("q8_0", [2, 32], blocks)}
    assert metadata(cli, store, "q") == {}
    cli("export", store, path, "--force")
    with ztensor.open(str(path)) as source:
        assert (source["q"].layout, source["q"].shape, source["q"].tobytes()) == ("gguf.q8_0/1", [2, 32], blocks)
    assert cbor2.loads(path.read_bytes()[8192:-40])["objects"]["q"]["attributes"] == attributes


def test_attributes_come_in_typed_and_go_out_equal(cli, path):
    floats = [0.0, 1.0, 0.1, 2.0**-24, 2.0**-25, 65504.0, 65536.0, 1e300]
    attributes = {
        "text": "é",
        "count": 3,
        "huge": 2**63,
        "below": -(2**63),
        "ratio": 0.1,
        "flag": True,
        "none": None,
        "limit": -math.inf,
        "tree": {"zz": floats, "b": {}, "aaa": [False, -1, 'say "hi"\n']},
    }
    with ztensor.Writer(str(path)) as writer:
        writer.set_attributes(attributes)
    store = imported(cli, path)
    found = metadata(cli, store)
    assert json.loads(found.pop("tree")[1]) == attributes["tree"]
    assert found == {
        "text": ("string", "é"),
        "count": ("i64", 3),
        "huge": ("u64", 2**63),
        "below": ("i64", -(2**63)),
        "ratio": ("f64", 0.1),
        "flag": ("bool", True),
        "none": ("json", "null"),
        "limit": ("f64", "-inf"),
    }
    cli("export", store, path, "--force")
    with ztensor.open(str(path)) as source:
        assert source.attributes == attributes


def test_an_attribute_that_json_cannot_say_is_kept_as_cbor(cli, path):
    path.write_bytes(container({"objects": {}, "attributes": {"odd": [b"\x01"]}}))
    assert metadata(cli, path) == {"odd": ("bytes", cbor2.dumps([b"\x01"]).hex())}


def test_an_export_remarks_on_metadata_that_ztensor_changes(cli, path):
    store, deep = path.with_suffix(".tsr"), "[" * 40 + "]" * 40
    put(cli, store, "w", ("u8", [8], DATA))
    cli("meta", store, "--set", "narrow=-7", "--set", f"{'k' * 1025}=1", "--type", "i8")
    cli("meta", store, "--set", f"deep={deep}", "--type", "json")
    remarks = cli("export", store, path).stderr
    assert "not the exact types of 2 metadata keys" in remarks
    assert "left out 1 metadata key that ztensor cannot name" in remarks
    with ztensor.open(str(path)) as source:
        assert source.attributes == {"narrow": -7, "deep": deep}


def test_arrays_in_metadata_go_out_with_their_values(cli, path):
    arrays = {"tokens": ["a", "", "é"], "scores": [0.5, -2.0], "kinds": [1, -70000], "flags": [True, False]}
    writer = gguf.GGUFWriter(path.with_suffix(".gguf"), "tiny")
    for key, values in arrays.items():
        writer.add_array(key, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    cli("export", imported(cli, path.with_suffix(".gguf")), path)
    with ztensor.open(str(path)) as source:
        assert source.attributes == arrays | {"general.architecture": "tiny"}


def test_ztensor_verifies_an_export_and_reads_it_equal(cli, path):
    store = path.with_suffix(".tsr")
    for name, tensor in TENSORS.items():
        put(cli, store, name, tensor)
    cli("export", store, path)
    assert tuple(ztensor.verify(str(path), deep=True)) == (len(TENSORS), 0)
    with ztensor.open(str(path)) as source:
        found = {name: ((t.dtype, t.logical), t.shape, t.tobytes()) for name, t in source.items()}
    assert found == {name: (TYPES[dtype], shape, payload) for name, (dtype, shape, payload) in TENSORS.items()}


def test_an_export_offers_a_cast_for_a_dtype_that_ztensor_lacks(cli, path):
    put(cli, path.with_suffix(".tsr"), "w", ("i4", [2], b"\x21"))
    assert "the format has no dtype i4; --cast f32" in cli("export", path.with_suffix(".tsr"), path, status=1).stderr


def test_shards_are_found_beside_the_root_and_checked(cli, path):
    shard = MAGIC.ljust(4096, b"\0") + DATA + struct.pack("<QQQII", 0, 0, 0, 2, 0) + MAGIC
    shard_path = path.with_name("model-one.zt")
    shard_path.write_bytes(shard)
    identity = {"size": len(shard), "digest": f"sha256:{hashlib.sha256(shard).hexdigest()}"}
    path.write_bytes(container(one_object(shard="one") | {"shards": {"one": identity}}, blob=b""))
    with ztensor.open(str(path)) as source:
        assert source["w"].tobytes() == DATA
    assert contents(cli, imported(cli, path)) == {"w": ("u8", [8], DATA)}
    assert (
        refusal(cli, shard_path, "ztensor")
        == "footer at byte 4104 marks a shard with no manifest: import the file that names it"
    )

    shard_path.write_bytes(shard.replace(DATA, bytes(8)))
    found = hashlib.sha256(shard_path.read_bytes()).hexdigest()
    assert (
        refusal(cli, path, "ztensor")
        == f"tensor 'w': in 'one': shard at byte 0 has the digest sha256:{found}, expected {identity['digest'][7:]}"
    )
    shard_path.write_bytes(shard[:-1])
    assert refusal(cli, path, "ztensor").endswith("has the size 4144, but model-one.zt has 4143 bytes")
    shard_path.unlink()
    assert refusal(cli, path, "ztensor") == "model-one.zt is missing"


@pytest.mark.parametrize("release", ["1.1.1", "1.2.3"])
def test_files_of_version_1_import_equal(cli, tmp_path, release):
    dtypes = [
        "float16",
        "float32",
        "float64",
        "bool",
        *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
    ]
    ramp, values = np.arange(1000, dtype=np.int32) % 7, np.float32([1, 2, 3])
    arrays = {name: np.arange(6).reshape(2, 3).astype(name) for name in dtypes}
    arrays |= {
        "zstd": ramp,
        "csr.values": values,
        "csr.indices": np.uint64([0, 2, 1]),
        "csr.indptr": np.uint64([0, 2, 3]),
    }
    if release == "1.2.3":
        arrays |= {name: np.frombuffer(f"checked by {name}".encode(), np.uint8) for name in ("crc32c", "sha256")}
        arrays |= {"zstd_crc32c": ramp, "zstd_sha256": ramp, "empty": np.zeros((0, 3), np.float32)}
        arrays |= {"coo.values": values, "coo.coords": np.uint64([0, 0, 1, 0, 2, 1])}
        arrays |= {"grouped.packed_weight": ramp[:2], "grouped.scales": values[:2], "grouped.zeros": values[1:]}
    cli("import", tmp_path / "s.tsr", SAMPLES / f"ztensor-{release}.zt")
    assert contents(cli, tmp_path / "s.tsr") == all_described(arrays)


def test_version_1_may_use_any_cbor_and_leave_out_decoded_sizes(cli, path):
    frame = (SAMPLES / "ztensor-1.1.1.zt").read_bytes()[832 : 832 + 45]
    part = {"dtype": "i32", "offset": 64, "length": 45, "encoding": "zstd", "digest": "md5:0", "type": None}
    objects = {"m": {"shape": [9], "format": "custom", "components": {"p": part}, 7: cbor2.CBORTag(1, 0)}}
    manifest = cbor2.dumps({"version": "1.1.0", "objects": objects}, indefinite_containers=True)
    path.write_bytes(b"ZTEN1000".ljust(64, b"\0") + frame + manifest + struct.pack("<Q", len(manifest)) + b"ZTEN1000")
    assert contents(cli, path) == {"m.p": described(np.arange(1000, dtype=np.int32) % 7)}
    assert "did not check 1 digest of an unknown kind" in cli("ls", path).stderr


@pytest.mark.parametrize(
    ("name", "offset"), [("crc32c", 832), ("sha256", 960), ("zstd_crc32c", 896), ("zstd_sha256", 1024)]
)
def test_version_1_digests_catch_a_flipped_bit(cli, path, name, offset):
    content = bytearray((SAMPLES / "ztensor-1.2.3.zt").read_bytes())
    content[offset + 16] ^= 1
    path.write_bytes(content)
    assert refusal(cli, path, "ztensor").startswith(
        f"tensor '{name}': blob at byte {offset} has the digest {name[-6:]}:"
    )


FRAME = b"\x28\xb5\x2f\xfd\x20\x08\x41\x00\x00" + DATA  # One stored block, as RFC 8878 lays it out.
ZEROS, HASH = "0" * 16, xxhash.xxh3_64_hexdigest(DATA)
ARRAY_HASH, MAP_HASH = map(xxhash.xxh3_64_hexdigest, (b"\x80", b"\xa0"))


def compressed(frame=FRAME, size=8, **part):
    return container(one_object([size], blob=[4096, len(frame)], encoding=SEEKABLE, decoded_length=size, **part), frame)


NEGATIVE, OUTSIDE = container(one_object([-1])), container(one_object(blob=[12288, 8]))
BAD_FILES = [
    (container(one_object())[:5000], "closing magic at byte 4992 is missing: the file is truncated or damaged"),
    (b"ZTEN0001" + bytes(40), "magic at byte 0 is that of version 0.1, expected 1.1, 1.2 or 2"),
    (container({}, version=3), "footer at byte 8193 has version 3, expected 2"),
    (
        container(b"\xa0").replace(b"\0\xa0", b"\0\x80"),
        f"manifest at byte 8192 has the digest xxh3:{ARRAY_HASH}, expected {MAP_HASH}",
    ),
    (container({}), "the map at byte 8192 lacks the key 'objects'"),
    (container([]), "manifest at byte 8192 is an array, expected a map"),
    (container(b"\xa1\x61a\x7b" + b"\xff" * 8), "manifest at byte 8195 runs past the end of the manifest"),
    (
        container(b"\xa1\x61a" + b"\x81" * 200),
        "manifest at byte 8324 is nested more than 128 deep; save the file with flatter values",
    ),
    (NEGATIVE, f"shape at byte {NEGATIVE.index(b'shape') + 6} is negative, expected a number"),
    (container(one_object([9])), "part at byte 8217 has 8 bytes, but the shape of 'w' needs 9"),
    (
        container(one_object(blob=[4097, 8])),
        "part at byte 8217 has the offset 4097, expected a positive multiple of 4096",
    ),
    (OUTSIDE, f"blob at byte 12288 is past the end, at byte {len(OUTSIDE) - 40}: truncated or damaged"),
    (
        container(one_object(type="f5")),
        "cannot take 'w': its type, f5 over u8, is unknown; --skip-unsupported leaves it out",
    ),
    (container(one_object(digest="xxh3:zz")), "digest at byte 8244 is not 16 hex digits"),
    (
        container(one_object(digest=f"xxh3:{ZEROS}")),
        f"tensor 'w': blob at byte 4096 has the digest xxh3:{HASH}, expected {ZEROS}",
    ),
    (compressed(digest=f"xxh3:{ZEROS}"), f"tensor 'w': blob at byte 4096 has the digest xxh3:{HASH}, expected {ZEROS}"),
    (compressed(size=7), "tensor 'w': zstd blob at byte 4096 gives more than the 7 bytes expected"),
    (compressed(size=9), "tensor 'w': zstd blob at byte 4096 gives fewer than the 9 bytes expected"),
    (compressed(FRAME[:-1]), "tensor 'w': zstd blob at byte 4096 ends inside a frame, after 16 bytes"),
    (compressed(DATA), "tensor 'w': zstd blob at byte 4096 does not decode: Unknown frame descriptor"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_a_bad_file_is_refused_with_the_field_and_the_offset(cli, path, content, message):
    path.write_bytes(content)
    assert refusal(cli, path, "ztensor") == message


def test_a_huge_declared_size_is_refused_before_any_decoding(cli, path):
    path.write_bytes(compressed(size=1 << 50))
    assert f"would expand to {1 << 50}, over the limit" in refusal(cli, path, "ztensor")
