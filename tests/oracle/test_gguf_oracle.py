"""GGUF in and out, against the gguf package."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from safetensors.numpy import load_file, save_file

PLAIN = {"f16": "<f2", "f32": "<f4", "f64": "<f8", "i8": "i1", "i16": "<i2", "i32": "<i4", "i64": "<i8"}
# The package gives Q8_1 another size than ggml does.
BLOCKS = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind != Type.Q8_1]
SCALARS = {
    Value.UINT8: 255,
    Value.INT8: -128,
    Value.UINT16: 65534,
    Value.INT16: -300,
    Value.UINT32: 2**32 - 2,
    Value.INT32: -70000,
    Value.UINT64: 2**64 - 2,
    Value.INT64: -(2**63),
    Value.FLOAT32: 1e-5,
    Value.FLOAT64: 0.1,
    Value.BOOL: True,
    Value.STRING: "é\0\n",
}


def plain_tensors():
    tensors = {name: np.arange(-12, 12).astype(dtype).reshape(2, 3, 4) for name, dtype in PLAIN.items()}
    return tensors | {"vector": np.ones(5, "<f4")}


def block_tensors():
    random = np.random.default_rng(0)
    return {kind: random.integers(256, size=(3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), dtype="u1") for kind in BLOCKS}


def write(path, *, blocks=None, alignment=None, nested=False, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind, value in SCALARS.items():
        writer.add_key_value(f"one.{kind.name}", value, kind)
        writer.add_key_value(f"many.{kind.name}", [value, type(value)(), value], Value.ARRAY, kind)
    if nested:
        writer.add_array("nested", [[1, 2], [3]])
    for name, tensor in plain_tensors().items():
        writer.add_tensor(name, tensor)
    for kind, data in (blocks or {}).items():
        writer.add_tensor(kind.name.lower(), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def contents(path):
    reader = gguf.GGUFReader(path)
    keys = {key: (field.types, [part.tobytes() for part in field.parts]) for key, field in reader.fields.items()}
    return keys, {t.name: (t.tensor_type, t.shape.tolist(), t.data.tobytes()) for t in reader.tensors}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def round_trip(cli, store, tmp_path):
    def run(*paths):
        cli("import", store, "--replace", *paths)
        cli("export", store, tmp_path / "out.gguf", "--force")
        return contents(tmp_path / "out.gguf")

    return run


def test_every_type_comes_in_untouched_with_its_shape_outermost_first(cli, store, tmp_path):
    cli("import", store, write(tmp_path / "in.gguf", blocks=block_tensors()))
    rows = {row["name"]: (row["dtype"], row["shape"]) for row in cli.json("ls", store)}
    for name in PLAIN:
        assert rows[name] == (name, [2, 3, 4])
        assert cli("cat", store, name).stdout == plain_tensors()[name].tobytes()
    for kind, data in block_tensors().items():
        name = kind.name.lower()
        assert rows[name] == (name, [3, 2 * gguf.GGML_QUANT_SIZES[kind][0]])
        assert cli("cat", store, name).stdout == data.tobytes()


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_in_and_out_gives_an_equal_model(round_trip, tmp_path, alignment):
    path = write(tmp_path / "in.gguf", blocks=block_tensors(), alignment=alignment, nested=True)
    assert round_trip(path) == contents(path)


def test_a_big_endian_file_gives_the_same_model(round_trip, tmp_path):
    big = write(tmp_path / "big.gguf", nested=True, endianess=gguf.GGUFEndian.BIG)
    assert round_trip(big) == contents(write(tmp_path / "little.gguf", nested=True))


def test_big_endian_blocks_are_refused_by_name(cli, store, tmp_path):
    path = write(tmp_path / "big.gguf", blocks={Type.Q8_0: np.ones((1, 34), "u1")}, endianess=gguf.GGUFEndian.BIG)
    assert "'q8_0'" in cli("import", store, path, status=1).stderr
    cli("import", store, path, "--skip-unsupported")
    assert len(cli.json("ls", store)) == len(plain_tensors())


def test_version_2_is_read_and_version_1_is_refused(cli, round_trip, store, tmp_path):
    path = write(tmp_path / "in.gguf")
    expected, data = contents(path), path.read_bytes()
    path.write_bytes(data[:4] + b"\2" + data[5:])
    assert round_trip(path) == expected
    path.write_bytes(data[:4] + b"\1" + data[5:])
    assert "the version at byte 4 is 1" in cli("import", store, path, status=1).stderr


@pytest.mark.parametrize("options", [{}, {"small_first_shard": True}, {"alignment": 256}])
def test_any_part_of_a_split_model_stands_for_all(round_trip, tmp_path, options):
    folder = tmp_path / "split"
    folder.mkdir()
    write(folder / "m.gguf", split_max_tensors=3, **options)
    parts = sorted(folder.iterdir())
    whole = contents(write(tmp_path / "whole.gguf", alignment=options.get("alignment")))
    for paths in ([parts[0]], [parts[-1]], parts, [folder]):
        assert round_trip(*paths) == whole


def test_a_missing_or_misplaced_part_is_named(cli, store, tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=3)
    first, second, third = sorted(tmp_path.glob("m-*.gguf"))
    second.unlink()
    assert f"{second} is missing" in cli("import", store, first, status=1).stderr
    second.write_bytes(third.read_bytes())
    assert "says that it is part 3 of 3" in cli("import", store, first, status=1).stderr
    assert not store.exists()


def test_a_file_cut_short_gives_the_field_and_the_offset(cli, store, tmp_path):
    data = write(tmp_path / "in.gguf").read_bytes()
    for size in range(5, len(data) - 32, 37):
        (tmp_path / "cut.gguf").write_bytes(data[:size])
        message = cli("import", store, tmp_path / "cut.gguf", status=1).stderr
        assert all(words in message for words in ("gguf: ", " at byte ", "truncated")), message


def test_typed_metadata_survives_a_trip_through_safetensors(cli, round_trip, store, tmp_path):
    path = write(tmp_path / "in.gguf", nested=True)
    cli("import", store, path)
    cli("export", store, tmp_path / "between.safetensors")
    assert round_trip(tmp_path / "between.safetensors") == contents(path)


def test_blocks_go_to_safetensors_only_dequantized(cli, store, tmp_path):
    data = gguf.quants.quantize(np.random.default_rng(0).normal(size=(2, 64)).astype("f4"), Type.Q4_0)
    cli("import", store, write(tmp_path / "in.gguf", blocks={Type.Q4_0: data}))
    assert "--dequantize" in cli("export", store, tmp_path / "out.safetensors", status=1).stderr
    cli("export", store, tmp_path / "out.safetensors", "--dequantize")
    assert np.array_equal(load_file(tmp_path / "out.safetensors")["q4_0"], gguf.quants.dequantize(data, Type.Q4_0))


def test_a_dtype_that_gguf_lacks_goes_out_only_cast(cli, store, tmp_path):
    save_file({"mask": np.array([0, 200], "u1"), "ids": np.array([7], "i4")}, tmp_path / "in.safetensors")
    cli("import", store, tmp_path / "in.safetensors")
    assert "--cast" in cli("export", store, tmp_path / "out.gguf", status=1).stderr
    cli("export", store, tmp_path / "out.gguf", "--cast", "f16")
    tensors = {t.name: (t.tensor_type, t.data.tolist()) for t in gguf.GGUFReader(tmp_path / "out.gguf").tensors}
    assert tensors == {"mask": (Type.F16, [0, 200]), "ids": (Type.I32, [7])}


def write_model(path, architecture, tensors, blocks=None):
    writer = gguf.GGUFWriter(path, architecture)
    if blocks:
        writer.add_block_count(blocks)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_diffusion_model_goes_out_again_with_its_long_names_and_five_axes(round_trip, tmp_path):
    tensors = {"n" * size: np.full(2, size, "f4") for size in (63, 64, 127, 510)}
    tensors["patch_embedding.weight"] = np.arange(24, dtype="f2").reshape(2, 3, 1, 2, 2)
    path = write_model(tmp_path / "in.gguf", "wan", tensors)
    assert round_trip(path) == contents(path)


def test_what_llama_cpp_cannot_load_is_said(cli, store, tmp_path):
    tensors = {"a" * 63: np.ones(2, "f4"), "b" * 64: np.ones(2, "f4"), "c": np.ones([1] * 5, "f4")}
    cli("import", store, write_model(tmp_path / "in.gguf", "llama", tensors, blocks=1))
    assert "'c' as gguf: it has 5 axes" in cli("export", store, tmp_path / "out.gguf", status=1).stderr
    remarks = cli("export", store, tmp_path / "out.gguf", "--skip-unsupported").stderr
    assert f"llama.cpp will not load this file, as it allows names of 63 bytes and 4 axes: {'b' * 64}\n" in remarks
