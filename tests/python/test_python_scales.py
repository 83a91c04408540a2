"""Weights whose scales are tensors of their own, against the libraries that write them."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import tsrdb
import tsrdb.transformers

SAMPLES = Path(__file__).parents[1] / "oracle" / "samples" / "scales"
DECODED = [
    *(
        f"compressed-tensors-{kind}"
        for kind in ["fp8-tensor", "fp8-channel", "fp8-ragged", "int8-affine", "mxfp8", "mxfp4", "nvfp4"]
    ),
    "modelopt-nvfp4",
]
REFUSED = {
    "awq": "AWQ",
    "bitsandbytes-int8": "bitsandbytes",
    "bitsandbytes-nf4": "bitsandbytes",
    "bitsandbytes-nf4-in-bf16": "bitsandbytes",
    "compressed-tensors-int4": "compressed-tensors",
    "gptq": "GPTQ",
    "hqq": "HQQ",
    "quanto": "quanto",
    "torchao": "torchao",
}
CODES = ("weight", "weight_packed", "qweight", "W_q", "weight._data", "_weight_qdata")
FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def imported(tensors, **options):
    save_file(tensors, "in.safetensors")
    tsrdb.import_files("s", "in.safetensors", replace=True, **options)


def exported(**options):
    tsrdb.export_file("s", "out.safetensors", force=True, **options)
    return load_file("out.safetensors")


def sample(name):
    """A layer's tensors, the name of its codes, and the weight that its library makes of them."""
    tensors = load_file(SAMPLES / f"{name}.safetensors")
    (codes,) = (key for key in tensors if key.removeprefix("layer.") in CODES)
    return tensors, codes, tensors.pop("expected", None)


def described(tensors):
    return {
        name: (tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
        for name, tensor in tensors.items()
    }


def every_way(cli, codes, weight):
    """The weight as f32, from each way to ask for it."""
    loaded = tsrdb.load("s", framework="torch", dequantize=True)[weight]
    yield loaded
    yield torch.from_numpy(tsrdb.load("s", dequantize=True)[weight])
    yield tsrdb.open("s", framework="torch").view(codes).dequantize()
    yield exported(dequantize=True)[weight]
    yield exported(dequantize=True, glob=codes)[weight]
    yield exported(dequantize=True, glob=weight)[weight]
    tsrdb.export_file("s", "out.pt", dequantize=True, force=True)
    yield torch.load("out.pt")[weight]
    for place in ("s", "in.safetensors"):
        data = bytearray(cli("cat", place, codes, "--as", "f32").stdout)
        yield torch.frombuffer(data, dtype=torch.float32).reshape(loaded.shape)


def assert_dequantizes(cli, tensors, codes, weight, expected):
    imported(tensors)
    for found in every_way(cli, codes, weight):
        assert found.dtype == torch.float32
        assert torch.equal(found.to(expected.dtype), expected)
    assert list(exported(dequantize=True)) == list(tsrdb.load("s", dequantize=True)) == [weight]
    view, whole = tsrdb.open("s", framework="torch").view(codes), exported(dequantize=True)[weight]
    assert torch.equal(view[1::3].dequantize(), whole[1::3])
    assert torch.equal(view[-1, ...].dequantize(), whole[-1])
    assert cli("cat", "s", codes, "--as", "f32", "--slice", "1:,...,3:30:5").stdout == (
        whole[1:, ..., 3:30:5].numpy().tobytes()
    )
    tsrdb.import_files("part", "in.safetensors", glob=codes)
    assert torch.equal(tsrdb.load("part", framework="torch", dequantize=True)[weight], whole)


@pytest.mark.parametrize("name", DECODED)
def test_a_layer_dequantizes_as_in_its_library(cli, name):
    tensors, codes, expected = sample(name)
    if name.endswith("ragged"):  # Tiles of 12 would fit too.
        Path("config.json").write_text(json.dumps({"quantization_config": {"block_structure": [16, 16]}}))
    assert_dequantizes(cli, tensors, codes, "layer.weight", expected)


@pytest.mark.parametrize(
    ("shape", "block", "scale_format"),
    [((256, 384), (128, 128), "float"), ((3, 64, 96), (32, 32), "ue8m0"), ((40, 50), None, "float")],
)
def test_fp8_dequantizes_as_in_transformers(cli, shape, block, scale_format):
    quantizer = SimpleNamespace(quantization_config=SimpleNamespace(weight_block_size=block, scale_fmt=scale_format))
    tensors = Fp8Quantize(quantizer).convert({"l.weight": torch.randn(shape) * torch.rand(shape[-1])})
    expected = Fp8Dequantize(quantizer)._dequantize_one(*tensors.values(), torch.float32)
    assert_dequantizes(cli, tensors, "l.weight", "l.weight", expected)


def test_fp4_in_int8_dequantizes_as_in_transformers(cli):
    codes = torch.randint(-128, 128, (6, 48), dtype=torch.int8)
    scales = torch.randint(120, 130, (6, 3), dtype=torch.uint8).view(torch.float8_e8m0fnu)
    expected = Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)
    assert_dequantizes(cli, {"l.weight": codes, "l.weight_scale_inv": scales}, "l.weight", "l.weight", expected)


@pytest.mark.parametrize(("joint", "swapped"), [("_", True), (".", False)])
def test_mxfp4_experts_dequantize_as_in_transformers(cli, joint, swapped):
    blocks = torch.randint(256, (3, 71, 2, 16), dtype=torch.uint8)
    scales = torch.randint(100, 140, (3, 71, 2), dtype=torch.uint8)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    tensors = {f"e.down_proj{joint}blocks": blocks, f"e.down_proj{joint}scales": scales}
    assert_dequantizes(cli, tensors, f"e.down_proj{joint}blocks", "e.down_proj", expected if swapped else expected.mT)


def tiled(shape, tile):
    """Random codes and scales, and their product."""
    codes = (torch.randn(shape) * 50).to(FP8)
    scales = torch.rand([-(-size // edge) for size, edge in zip(shape, tile, strict=True)])
    scales.view(-1)[2:3] = 0  # As for a tile of zeros.
    spread = scales
    for axis, edge in enumerate(tile):
        spread = spread.repeat_interleave(edge, axis).narrow(axis, 0, shape[axis])
    return codes, scales, codes.float() * spread


@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((576, 256), (128, 128)),
        ((192, 300), (128, 128)),  # Tiles of 96 by 100 would fit as well.
        ((64, 200), (128, 128)),
        ((200, 64), (128, 128)),
        ((5, 200), (1, 128)),
        ((480, 480), (96, 96)),
        ((96, 128), (64, 64)),  # Rows of 48 would not make squares.
        ((2, 192, 256), (1, 96, 256)),  # Two fused projections, with a scale each.
        ((4, 8, 40), (1, 8, 1)),
    ],
)
def test_tiles_are_told_from_the_shapes(cli, shape, tile):
    codes, scales, expected = tiled(shape, tile)
    assert_dequantizes(cli, {"l.weight": codes, "l.weight_scale_inv": scales}, "l.weight", "l.weight", expected)


def test_a_stored_configuration_settles_the_tiles():
    codes, scales, expected = tiled((192, 192), (96, 96))
    config = json.dumps({"quantization_config": {"weight_block_size": [96, 96]}}, indent=2)
    imported({"weight": codes, "weight_scale_inv": scales}, metadata={"config.json": config})
    assert torch.equal(exported(dequantize=True)["weight"], expected)


@pytest.mark.parametrize(
    ("shape", "tile", "setting", "kept"),
    [
        ((192, 192), (96, 96), {"weight_block_size": [96, 96]}, True),
        ((180, 180), (96, 96), {"weight_block_size": [96, 96]}, True),
        ((96, 96), (64, 64), {"config_groups": {"group_0": {"weights": {"block_structure": [64, 64]}}}}, True),
        ((4, 192), (1, 96), {"group_size": 96}, True),
        ((100, 192), (128, 128), {"weight_block_size": [128, 128]}, False),
    ],
)
def test_the_configuration_beside_a_model_settles_the_tiles(cli, shape, tile, setting, kept):
    codes, scales, expected = tiled(shape, tile)
    Path("config.json").write_text(json.dumps({"quantization_config": setting}))
    assert_dequantizes(cli, {"l.weight": codes, "l.weight_scale": scales}, "l.weight", "l.weight", expected)
    assert ("config.json" in tsrdb.open("s").metadata) == kept


@pytest.mark.parametrize(("shape", "tile"), [((96, 96), (48, 48)), ((96, 96), (64, 64)), ((4, 192), (1, 96))])
def test_tiles_that_nothing_settles_are_refused(shape, tile):
    codes, scales, _ = tiled(shape, tile)
    imported({"weight": codes, "weight_scale": scales})
    with pytest.raises(tsrdb.UnsupportedError, match="tiles of several sizes fit"):
        exported(dequantize=True)


@pytest.mark.parametrize("scale", ["weight_scale", "scale", "scale_weight", "qscale_weight"])
def test_a_vector_of_scales_goes_with_the_rows(cli, scale):
    codes, scales, expected = tiled((40, 40), (1, 40))
    assert_dequantizes(cli, {"l.weight": codes, f"l.{scale}": scales[:, 0]}, "l.weight", "l.weight", expected)


@pytest.mark.parametrize(
    ("name", "scale", "tile", "saved_shape"),
    [
        ("gate_up_proj", "_scale", (1, 64, 1), (2, 1, 32)),
        ("down_proj", "_scale", (1, 64, 1), (2, 32, 1)),  # FBGEMM's, which looks like a scale for each two rows.
        ("down_proj", "_scale_inv", (1, 64, 32), (2,)),
        ("down_proj", "_weight_scale", (2, 64, 32), ()),
    ],
)
def test_the_scales_of_fused_experts(cli, name, scale, tile, saved_shape):
    codes, scales, expected = tiled((2, 64, 32), tile)
    assert_dequantizes(cli, {name: codes, name + scale: scales.reshape(saved_shape)}, name, name, expected)


def test_strided_codes_and_scales_of_a_nested_checkpoint(cli):
    codes, scales, expected = tiled((48, 64), (16, 32))
    torch.save({"model": {"l.weight": codes.T, "l.weight_scale": scales.T}, "step": 3}, "in.pt")
    assert cli("cat", "in.pt", "model.l.weight", "--as", "f32").stdout == expected.T.numpy().tobytes()
    tsrdb.import_files("s", "in.pt")
    state = tsrdb.load("s", framework="torch", dequantize=True)
    assert (state["step"], described(state["model"])) == (3, described({"l.weight": expected.T}))


def test_tied_codes_keep_their_own_scales():
    codes = torch.ones(4, 4).to(FP8)
    scales = {"a.weight_scale": torch.tensor(2.0), "b.weight_scale": torch.tensor(3.0)}
    tsrdb.save("s", {"a.weight": codes, "b.weight": codes, **scales})
    for found in (tsrdb.load("s", dequantize=True), exported(dequantize=True)):
        assert (found["a.weight"][0, 0], found["b.weight"][0, 0]) == (2, 3)


def test_show_applies_scales_unless_raw(cli):
    imported({"l.weight": torch.full((2, 2), 448.0).to(FP8), "l.weight_scale": torch.tensor(0.25)})
    assert cli.json("show", "s", "l.weight")["stats"]["max"] == 112
    assert cli.json("show", "s", "l.weight", "--raw")["stats"]["max"] == 448
    assert "GPTQ" in cli("show", SAMPLES / "gptq.safetensors", "layer.qweight").stderr


@pytest.mark.parametrize(("name", "library"), REFUSED.items())
def test_other_layouts_are_refused_by_name(cli, name, library):
    tensors, codes, _ = sample(name)
    imported({**tensors, "norm": torch.ones(3)})
    tsrdb.import_files("part", "in.safetensors", glob=codes)
    for ask in (
        lambda: tsrdb.load("s", dequantize=True),
        lambda: tsrdb.load("part", dequantize=True),
        lambda: tsrdb.open("s").view(codes)[:1].dequantize(),
        lambda: exported(dequantize=True, glob=codes),
    ):
        with pytest.raises(tsrdb.UnsupportedError, match=library):
            ask()
    assert not Path("out.safetensors").exists()
    assert library in cli("cat", "in.safetensors", codes, "--as", "f32", status=1).stderr
    assert library in cli("export", "s", "out.safetensors", "--dequantize", "--skip-unsupported").stderr
    assert {"norm", codes} & set(load_file("out.safetensors")) == {"norm"}


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"weight": (FP8, 10, 10), "weight_scale": (torch.float32, 7, 1)}, r"\[10, 10\].*\[7, 1\]"),
        ({"weight": (FP8, 10, 10), "weight_scale": (torch.int32, 1)}, "is i32"),
        ({"weight": (torch.uint8, 4, 8), "weight_scale": (torch.float32, 1)}, "no layout"),  # As BitNet's.
        ({"weight": (torch.int8, 4, 128), "weight_scale_inv": (torch.float32, 4, 2)}, "no layout"),  # Pairs of int4.
        ({"weight": (torch.bfloat16, 4, 8), "weight_scale_inv": (torch.float32, 1)}, "may or may not"),
        ({"weight_packed": (torch.uint8, 4, 8)}, "weight_scale is missing"),
        ({"weight_packed": (torch.uint8, 4, 8), "weight_scale": (FP8, 4, 1)}, "global scale is missing"),
        ({"weight_packed": (torch.uint8, 4, 24), "weight_scale": (torch.uint8, 4, 1)}, "no layout"),  # MXFP6.
        ({"weight": (FP8, 4, 64), "weight_scale": (torch.uint8, 4, 2), "comfy_quant": (torch.uint8, 9)}, "ComfyUI"),
        ({"weight": (torch.uint32, 4, 8), "scales": (torch.float16, 4, 1)}, "MLX"),
    ],
)
def test_scales_that_do_not_fit_are_refused(tensors, cause):
    imported({f"l.{name}": torch.ones(shape).to(dtype) for name, (dtype, *shape) in tensors.items()})
    with pytest.raises(tsrdb.UnsupportedError, match=cause):
        exported(dequantize=True)


def test_packed_codes_are_not_sliced_as_if_they_were_values():
    tensors, codes, _ = sample("compressed-tensors-nvfp4")
    imported(tensors)
    with pytest.raises(ValueError, match=r"packs the codes of 'layer.weight', of shape \[8, 64\]"):
        tsrdb.open("s").view(codes)[:, :4].dequantize()


@pytest.mark.parametrize("name", [*DECODED, *REFUSED])
def test_only_dequantizing_changes_codes_and_scales(name):
    tensors, _, _ = sample(name)
    tensors |= {"layer.input_scale": torch.rand(1), "attention.k_scale": torch.rand(())}
    plain = torch.randn(4, 32)
    imported(tensors)
    assert described(exported()) == described(tsrdb.load("s", framework="torch")) == described(tensors)

    imported({**tensors, "plain": plain})
    assert described(exported(cast="f16")) == described({**tensors, "plain": plain.half()})
    for scheme in ("int8-affine", "q8_0"):
        assert list(tsrdb.quantize("s", to="small", scheme=scheme)) == ["plain"]
    imported({**tensors, "plain": plain}, cast="f16")
    assert described(exported()) == described({**tensors, "plain": plain.half()})


def test_a_cast_spares_packed_floats_whose_scales_the_glob_leaves_out():
    tensors, codes, _ = sample("bitsandbytes-nf4-in-bf16")
    imported({**tensors, "other": torch.ones(2)}, glob="*.weight", cast="f16")
    assert described(exported()) == described(tensors)
    with pytest.raises(ValueError, match=r"without their scales \(layer.weight.absmax"):
        exported(glob=codes, cast="f16")


def test_a_plain_export_of_codes_alone_says_so(cli):
    tensors, codes, _ = sample("compressed-tensors-fp8-channel")
    imported(tensors)
    assert "without their scales" in cli("export", "s", "out.safetensors", "--glob", codes).stderr
    assert described(load_file("out.safetensors")) == described({codes: tensors[codes]})
    assert list(exported(glob="*_scale", dequantize=True)) == ["layer.weight_scale"]
    assert "--dequantize" in cli("export", "s", "out.npz", "--cast", "f32", status=1).stderr


def test_ordinary_tensors_with_like_names_are_ordinary():
    tensors = {name: torch.randn(4, 4) for name in ("a", "a_scale", "n.weight", "n.scale", "n.k_scale", "n.scales")}
    tensors |= {name: torch.randn(4, 4).to(FP8) for name in ("lone.weight", "cast.weight", "cast.scale")}
    image = {"image": torch.ones(4, 4, dtype=torch.uint8)}
    imported({**tensors, **image, "image_scale": torch.ones(1)})
    expected = {name: tensor.half() for name, tensor in tensors.items()} | image | {"image_scale": torch.ones(1).half()}
    assert described(exported(cast="f16", dequantize=True)) == described(expected)


def test_a_model_is_dequantized_unless_its_configuration_says_how():
    config = transformers.LlamaConfig(
        vocab_size=32, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2
    )
    state = transformers.LlamaForCausalLM(config).state_dict()
    name = "model.layers.0.mlp.up_proj.weight"
    state[name], state[f"{name}_scale_inv"], expected = tiled((64, 32), (32, 32))
    imported(state)
    options = {"config": config, "model_class": transformers.LlamaForCausalLM}
    assert torch.equal(tsrdb.transformers.load_pretrained("s", **options).state_dict()[name], expected)

    config.quantization_config = {"quant_method": "fp8"}
    options["model_class"] = SimpleNamespace(from_pretrained=lambda _, state_dict, **rest: state_dict)
    assert described(tsrdb.transformers.load_pretrained("s", **options)) == described(state)


def test_python_quantizes_to_blocks_that_load_again():
    weight = np.tile(np.arange(-127, 128, 8, dtype="f4"), (2, 2))  # The largest magnitude is 127, so the scale is 1.
    tsrdb.save("s", {"w": weight})
    assert tsrdb.quantize("s", to="q", scheme="q8_0") == {"w": 0}
    assert tsrdb.open("s", "q").view("w").dtype == "q8_0"
    assert np.array_equal(tsrdb.load("s", "q", dequantize=True)["w"], weight)
    with pytest.raises(ValueError, match="no axis or group"):
        tsrdb.quantize("s", to="q", scheme="q4_0", group=64)


def test_a_dequantized_export_no_longer_claims_to_be_quantized():
    codes, scales, _ = tiled((64, 32), (32, 32))
    method = {"quantization_config": {"quant_method": "fp8"}}
    config = json.dumps({"rms_norm_eps": 1e-5, "text_config": method | {"a": 1}} | method)
    metadata = {"config.json": config, "quantization_config": "{}", "z": "kept"}
    imported({"weight": codes, "weight_scale_inv": scales}, metadata=metadata)

    def written(**options):
        exported(**options)
        with safe_open("out.safetensors", "pt") as file:
            return file.metadata()

    assert written(cast="bf16") == metadata
    found = written(dequantize=True)
    assert json.loads(found.pop("config.json")) == {"rms_norm_eps": 1e-5, "text_config": {"a": 1}}
    assert found == {"z": "kept"}


def test_codes_with_a_scale_for_an_attribute_are_not_cast():
    codes = torch.ones(2, 2).to(FP8)
    codes.scale = torch.tensor(0.1)
    torch.save({"w": codes}, "in.pt")
    tsrdb.import_files("s", "in.pt")
    assert described(exported(cast="bf16")) == described({"w": codes, "w.scale": codes.scale})
    with pytest.raises(tsrdb.UnsupportedError, match="has the attribute scale"):
        exported(dequantize=True)
