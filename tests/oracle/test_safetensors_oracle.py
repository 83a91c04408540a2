"""safetensors in and out, against the safetensors library, huggingface_hub and transformers."""

import json

import pytest
import torch
from huggingface_hub import hf_hub_download, save_torch_state_dict
from safetensors import safe_open
from safetensors.torch import load_file, save_file

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.uint16: "u16",
    torch.int16: "i16",
    torch.uint32: "u32",
    torch.int32: "i32",
    torch.uint64: "u64",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "c64",
    torch.float8_e5m2: "f8_e5m2",
    torch.float8_e4m3fn: "f8_e4m3fn",
    torch.float8_e8m0fnu: "f8_e8m0",
    torch.float4_e2m1fn_x2: "f4_e2m1",
}


def random_tensor(dtype):
    generator = torch.Generator().manual_seed(dtype.itemsize)
    top = 2 if dtype == torch.bool else 256
    return torch.randint(top, (3, 4 * dtype.itemsize), dtype=torch.uint8, generator=generator).view(dtype)


def payload(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


def contents(path):
    with safe_open(path, "pt") as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        return {name: (t.dtype, t.shape, hash(payload(t))) for name, t in tensors.items()}, file.metadata()


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def test_every_dtype_comes_in_as_the_library_wrote_it(cli, store, tmp_path):
    tensors = {name: random_tensor(dtype) for dtype, name in DTYPES.items()}
    save_file(tensors, tmp_path / "in.safetensors")
    cli("import", store, tmp_path / "in.safetensors")
    rows = {row["name"]: (row["dtype"], row["shape"]) for row in cli.json("ls", store)}
    assert rows == {name: (name, [3, 8 if name == "f4_e2m1" else 4]) for name in tensors}
    for name, tensor in tensors.items():
        assert cli("cat", store, name).stdout == payload(tensor)


@pytest.mark.parametrize("metadata", [None, {'a "key"\n': "välue \0 \\ 😀"}])
def test_a_plain_model_goes_out_byte_for_byte(cli, store, tmp_path, metadata):
    tensors = {name: random_tensor(dtype) for dtype, name in DTYPES.items()}
    tensors |= {"": torch.tensor(1.5), "../empty": torch.zeros(0, 3), 'é "q"\t': torch.ones(1)}
    save_file(tensors, tmp_path / "in.safetensors", metadata)
    cli("import", store, tmp_path / "in.safetensors")
    cli("export", store, tmp_path / "out.safetensors")
    assert (tmp_path / "out.safetensors").read_bytes() == (tmp_path / "in.safetensors").read_bytes()


def test_shards_go_out_as_the_hub_cuts_them(cli, store, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    theirs.mkdir()
    ours.mkdir()
    tensors = {f"layer{i}": torch.full((10 + 9 * i,), float(i)) for i in range(9)}
    save_torch_state_dict(tensors, theirs, max_shard_size=400)
    cli("import", store, theirs)
    cli("export", store, ours / "model.safetensors", "--shard-size", 400)

    assert sorted(path.name for path in ours.iterdir()) == sorted(path.name for path in theirs.iterdir())
    name = "model.safetensors.index.json"
    assert json.loads((ours / name).read_text()) == json.loads((theirs / name).read_text())
    for shard in theirs.glob("*.safetensors"):
        assert contents(ours / shard.name) == contents(shard)


def test_a_pytorch_index_comes_in_whole(cli, store, tmp_path):
    tensors = {f"layer{i}": torch.full((64,), float(i)) for i in range(4)}
    save_torch_state_dict(tensors, tmp_path, max_shard_size=300, safe_serialization=False)
    cli("import", store, tmp_path / "pytorch_model.bin.index.json")
    cli("export", store, tmp_path / "out.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "out.safetensors"), tensors, rtol=0, atol=0)


def test_the_library_can_apply_exported_parameters(cli, store, tmp_path):
    save_file({"w": torch.randn(5, 8, generator=torch.Generator().manual_seed(0))}, tmp_path / "in.safetensors")
    cli("import", store, tmp_path / "in.safetensors")
    cli("quantize", store, "--scheme", "int8-affine", "--axis", 0, "--to", "q")
    cli("export", store, "-c", "q", tmp_path / "q.safetensors")
    cli("export", store, "-c", "q", tmp_path / "f.safetensors", "--dequantize")
    parts = load_file(tmp_path / "q.safetensors")
    values = (parts["w"].int() - parts["w:zero_points"].int()) * parts["w:scales"]
    assert torch.equal(values, load_file(tmp_path / "f.safetensors")["w"])
    assert contents(tmp_path / "f.safetensors")[1] is None


def test_transformers_loads_a_tied_checkpoint_that_went_out_in_shards(cli, store, tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=32, n_positions=8))
    torch.save(model.state_dict(), tmp_path / "in.pt")
    model.config.save_pretrained(tmp_path / "out")
    cli("import", store, tmp_path / "in.pt")
    cli("export", store, tmp_path / "out" / "model.safetensors", "--shard-size", 2000)
    loaded = GPT2LMHeadModel.from_pretrained(tmp_path / "out")
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert {contents(shard)[1]["format"] for shard in (tmp_path / "out").glob("*.safetensors")} == {"pt"}


@pytest.mark.model
def test_gpt2_imports_verifies_and_goes_out_equal(cli, store, tmp_path):
    original = hf_hub_download("openai-community/gpt2", "model.safetensors")
    cli("import", store, original)
    cli("verify", store)
    cli("export", store, tmp_path / "out.safetensors")
    assert contents(tmp_path / "out.safetensors") == contents(original)
