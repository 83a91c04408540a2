"""Quantizing and casting for llama.cpp, against the gguf package."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

MATRICES = {"token_embd.weight": (4, 64), "blk.0.attn_q.weight": (2, 32), "blk.0.ffn_up_exps.weight": (2, 2, 32)}
NOT_IN_BLOCKS = {"blk.0.ffn_down.weight": (2, 48), "blk.0.attn_rel_b.weight": (2, 32)}
ALWAYS_F32 = {
    "output_norm.weight": (32,),
    "blk.0.attn_q.bias": (32,),
    "blk.0.attn_q_norm.weight": (2, 32),
    "blk.0.ffn_gate_inp.weight": (2, 32),
    "blk.0.ffn_up_exps.bias": (2, 32),
    "blk.0.ssm_a": (2, 32),
    "blk.0.ssm_conv1d.weight": (2, 32),
    "blk.0.time_mix_lerp_k.weight": (1, 1, 32),
    "position_embd.weight": (2, 32),
    "token_types.weight": (2, 32),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_gguf(tensors, **raw):
    writer = gguf.GGUFWriter("in.gguf", "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor, raw_dtype=raw.get("kind") if tensor.dtype == "u1" else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(dtype="f4"):
    write_gguf({name: np.ones(shape, dtype) for name, shape in (MATRICES | NOT_IN_BLOCKS | ALWAYS_F32).items()})


def types_in(path):
    return {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}


def hard_blocks():
    random = np.random.default_rng(0)
    normal = random.standard_normal((4096, 32))
    halves = random.integers(-254, 255, (512, 32)) / 2
    halves[:, 5] = 127
    ties = random.integers(-16, 17, (512, 32)) / 2  # The largest magnitude often comes with both signs.
    near_half = np.tile(np.r_[127, np.nextafter(np.float32(0.5), np.float32(0)), -0.5, 0], (2, 8))
    zeros = np.array([[0.0] * 32, [-0.0] * 32])
    return np.concatenate([normal * 10.0 ** random.uniform(-46, 4, (4096, 1)), halves, ties, near_half, zeros])


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_0])
def test_blocks_equal_gguf_bit_for_bit(cli, kind):
    values = hard_blocks().reshape(-1, 64)
    tensors = {np.dtype(dtype).name: values.astype(dtype) for dtype in ("f8", "f4", "f2", bfloat16)}
    tensors["several pieces"] = np.random.default_rng(1).standard_normal((3, 350, 2080), "f4")
    save_file(tensors, "in.safetensors")
    cli("import", "s", "in.safetensors")
    report = cli.json("quantize", "s", "--scheme", kind.name.lower(), "--to", "q")
    errors = {row["name"]: row["max_error"] for row in report["tensors"]}
    cli("export", "s", "out.gguf", "-c", "q")
    written = {tensor.name: tensor for tensor in gguf.GGUFReader("out.gguf").tensors}
    for name, tensor in tensors.items():
        with np.errstate(all="ignore"):
            expected = gguf.quantize(tensor.astype("f4"), kind)
        assert written[name].tensor_type == kind
        assert np.array_equal(written[name].data, expected), name
        assert errors[name] == pytest.approx(np.abs(gguf.dequantize(expected, kind) - tensor.astype("f4")).max())


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0"])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "index 40"), (-np.inf, "-infinity"), (1e8, "f16 scale")])
def test_values_that_no_block_can_hold_are_refused(cli, scheme, value, cause):
    weight = np.ones((2, 32), "f4")
    weight[1, 8] = value
    write_gguf({"w": weight})
    cli("import", "s", "in.gguf")
    assert cause in cli("quantize", "s", "--scheme", scheme, "--to", "q", status=1).stderr
    cli("ls", "s", "-c", "q", status=1)


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q4_0])
def test_what_llama_cpp_needs_unquantized_is_left_alone(cli, kind):
    write_model()
    cli("import", "s", "in.gguf")
    cli("quantize", "s", "--scheme", kind.name.lower(), "--to", "q", "--axis", 0, status=2)
    cli("quantize", "s", "--scheme", kind.name.lower(), "--to", "q")
    cli("export", "s", "out.gguf", "-c", "q")
    assert types_in("out.gguf") == dict.fromkeys(MATRICES, kind) | dict.fromkeys(NOT_IN_BLOCKS | ALWAYS_F32, Type.F32)
    fields = gguf.GGUFReader("out.gguf").fields
    assert fields["general.file_type"].contents() == gguf.LlamaFileType[f"MOSTLY_{kind.name}"]
    assert fields["general.quantization_version"].contents() == gguf.GGML_QUANT_VERSION


@pytest.mark.parametrize("stored", ["f4", "f2"])
@pytest.mark.parametrize("kind", [Type.F16, Type.BF16])
def test_a_cast_gives_f32_where_llama_cpp_needs_it(cli, stored, kind):
    expected = dict.fromkeys(MATRICES | NOT_IN_BLOCKS, kind) | dict.fromkeys(ALWAYS_F32, Type.F32)
    write_model(stored)
    cli("import", "s", "in.gguf")
    assert ("in f32" in cli("export", "s", "plain.gguf").stderr) == (stored == "f2")
    cli("export", "s", "late.gguf", "--cast", kind.name.lower())
    cli("import", "cast", "in.gguf", "--cast", kind.name.lower())
    cli("export", "cast", "early.gguf")
    assert types_in("late.gguf") == types_in("early.gguf") == expected

    cli("export", "s", "out.safetensors", "--cast", "f16")
    assert {tensor.dtype.name for tensor in load_file("out.safetensors").values()} == {"float16"}


def test_nvfp4_takes_the_scale_beside_it(cli):
    blocks = np.random.default_rng(0).integers(256, size=(2, 3, 72), dtype="u1")
    scales = np.array([0.3, 7], "f4")
    write_gguf({"blk.0.ffn_up_exps.weight": blocks, "blk.0.ffn_up_exps.scale": scales}, kind=Type.NVFP4)
    cli("import", "s", "in.gguf")
    cli("export", "s", "out.safetensors", "--dequantize")
    (found,) = load_file("out.safetensors").values()
    assert np.array_equal(found, gguf.dequantize(blocks, Type.NVFP4) * scales[:, None, None])


@pytest.mark.parametrize(
    ("importing", "scheme", "exporting", "expected"),
    [
        (["--cast", "f16"], None, [], "MOSTLY_F16"),
        ([], None, ["--cast", "bf16"], "MOSTLY_BF16"),
        (["--cast", "f16"], None, ["--dequantize"], "MOSTLY_F16"),
        ([], "q4_0", ["--cast", "f16"], "MOSTLY_Q4_0"),
        ([], "q4_0", ["--dequantize"], "ALL_F32"),
        ([], "q8_0", ["--dequantize", "--cast", "f16"], "MOSTLY_F16"),
    ],
)
def test_the_file_type_follows_the_tensors(cli, importing, scheme, exporting, expected):
    write_model()
    cli("import", "s", "in.gguf", *importing)
    if scheme:
        cli("quantize", "s", "--scheme", scheme, "--to", "main")
    cli("export", "s", "out.gguf", *exporting)
    assert gguf.GGUFReader("out.gguf").fields["general.file_type"].contents() == gguf.LlamaFileType[expected]
