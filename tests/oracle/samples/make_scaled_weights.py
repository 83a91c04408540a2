"""Writes scales/*.safetensors beside this script: one small layer each, as a quantization library saves it.

Where tsrdb decodes the layout, the tensor `expected` is what the library itself dequantizes the layer to. The libraries
are too heavy for CI, so the files are kept. They were made by compressed-tensors 0.21.0, nvidia-modelopt 0.49.0,
bitsandbytes 0.50.2, auto-gptq 0.7.1, autoawq 0.2.9, hqq 0.2.8, optimum-quanto 0.2.7 and torchao 0.18.0.
"""

import importlib
import importlib.util
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file


def save(name, state, expected=None):
    tensors = {f"layer.{key}": value.detach().contiguous().clone() for key, value in state.items()}
    if expected is not None:
        tensors["expected"] = expected.detach().contiguous()
    save_file(tensors, Path(__file__).parent / "scales" / f"{name}.safetensors")


def linear(rows=8, columns=64):
    torch.manual_seed(0)
    layer = torch.nn.Linear(columns, rows, bias=False)
    layer.weight.data *= torch.rand(rows, 1) * torch.rand(1, columns)
    return layer


def module_alone(package, name):
    """Imports a module without the packages above it, whose __init__ need a GPU or an older transformers."""
    root = Path(importlib.util.find_spec(package).origin).parent
    parts = name.split(".")
    for depth in range(len(parts)):
        shell = sys.modules[".".join([package, *parts[:depth]])] = type(sys)("shell")
        shell.__path__ = [str(root.joinpath(*parts[:depth]))]
    return importlib.import_module(f"{package}.{name}")


def compressed_tensors():
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    def scheme(**weights):
        return QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**weights))

    def preset(name):
        return preset_name_to_scheme(name, ["Linear"])

    fp8, int8 = {"num_bits": 8, "type": "float"}, {"num_bits": 8, "type": "int"}
    for name, compressor, chosen, shape, tile in [
        ("fp8-tensor", "float", scheme(**fp8, strategy="tensor"), (8, 64), (8, 64)),
        ("fp8-channel", "float", scheme(**fp8, strategy="channel"), (8, 64), (1, 64)),
        ("fp8-ragged", "float", scheme(**fp8, strategy="block", block_structure=[16, 16]), (24, 36), (16, 16)),
        ("int8-affine", "int", scheme(**int8, strategy="group", group_size=16, symmetric=False), (8, 64), (1, 16)),
        ("mxfp8", "mxfp8", preset("MXFP8"), (8, 64), (1, 32)),
        ("mxfp4", "mxfp4-pack", preset("MXFP4"), (8, 64), (1, 32)),
        ("nvfp4", "nvfp4-pack", preset("NVFP4"), (8, 64), (1, 16)),
        ("int4", "pack", scheme(num_bits=4, type="int", strategy="group", group_size=32), (8, 64), (1, 32)),
    ]:
        weight = linear(*shape).weight.data
        high, low = (sign * torch.max_pool2d(sign * weight[None], tile, ceil_mode=True)[0] for sign in (1, -1))
        state = {"weight": weight}
        if name == "nvfp4":
            state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
        scale, zero_point = calculate_qparams(low, high, chosen.weights, state.get("weight_global_scale"))
        state["weight_scale"] = scale.reshape(1) if name == "fp8-tensor" else scale
        state["weight_zero_point"] = zero_point
        codec = BaseCompressor.get_value_from_registry(f"{compressor}-quantized")
        state = codec.compress(state, chosen)
        restored = codec.decompress(state, chosen)["weight"]
        assert (restored - weight).abs().max() < weight.abs().max() / 3
        save(f"compressed-tensors-{name}", state, None if name == "int4" else restored)


def modelopt():
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scale, second = NVFP4QTensor.quantize(linear().weight.data, 16)
    expected = packed.dequantize(torch.float32, scale=scale, double_scale=second, block_sizes={-1: 16})
    state = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": second}
    save("modelopt-nvfp4", state, expected)


def bitsandbytes():
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    for name, layer in [
        ("nf4", Linear4bit(64, 8, bias=False, quant_type="nf4", compress_statistics=True)),
        ("nf4-in-bf16", Linear4bit(64, 8, False, None, False, "nf4", torch.bfloat16)),
        ("int8", Linear8bitLt(64, 8, bias=False, has_fp16_weights=False)),
    ]:
        layer.load_state_dict(linear().state_dict())
        save(f"bitsandbytes-{name}", layer.to("cpu").state_dict())


def gptq_and_awq():
    layer = linear(32, 64).half()
    scales, zeros = torch.full((32, 2), 0.02), torch.full((32, 2), 8.0)
    packed = module_alone("auto_gptq", "nn_modules.qlinear.qlinear_cuda_old").QuantLinear(4, 32, 64, 32, False)
    packed.pack(layer, scales, zeros, None)
    save("gptq", packed.state_dict())
    gemm = module_alone("awq", "modules.linear.gemm").WQLinear_GEMM
    save("awq", gemm.from_linear(layer, 4, 32, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()).state_dict())


def hqq():
    from hqq.core.quantize import BaseQuantizeConfig, HQQLinear

    config = BaseQuantizeConfig(nbits=4, group_size=32, view_as_float=True)
    save("hqq", HQQLinear(linear(), config, compute_dtype=torch.float32, device="cpu").state_dict())


def quanto():
    from optimum.quanto import freeze, qfloat8, quantize

    model = torch.nn.Sequential(linear())
    quantize(model, weights=qfloat8)
    freeze(model)
    save("quanto", model[0].state_dict())


def torchao():
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
    from torchao.quantization import Float8WeightOnlyConfig, quantize_

    model = torch.nn.Sequential(linear().bfloat16())
    quantize_(model, Float8WeightOnlyConfig())
    state, _ = flatten_tensor_state_dict(model.state_dict())
    save("torchao", {key.removeprefix("0."): value for key, value in state.items()})


if __name__ == "__main__":
    for library in (compressed_tensors, modelopt, bitsandbytes, gptq_and_awq, hqq, quanto, torchao):
        library()
