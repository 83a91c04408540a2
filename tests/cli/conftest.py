import pytest
from payloads import f32
from safetensors_files import write_safetensors


@pytest.fixture
def tensors():
    return {
        "layer.weight": ("F32", [2, 3], f32(1, -2, 3, 0, 5, -6)),
        "layer.bias": ("F32", [3], f32(0.5, 0.25, -1)),
        "step": ("I64", [], (7).to_bytes(8, "little")),
        "nothing": ("F16", [0, 4], b""),
    }


@pytest.fixture
def model(tmp_path, tensors):
    return write_safetensors(tmp_path / "model.safetensors", tensors, {"format": "pt"})


@pytest.fixture
def new_store(tmp_path):
    """A path where no store is yet."""
    return tmp_path / "new.tsr"


@pytest.fixture
def store(cli, tmp_path, model):
    path = tmp_path / "model.tsr"
    cli("import", path, model)
    return path
