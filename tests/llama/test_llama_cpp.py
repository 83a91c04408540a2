"""A real model that tsrdb quantized or cast runs in llama.cpp, whose programs must be on the PATH: tools/dev llama."""

import shutil
import subprocess

import gguf
import numpy as np
import pytest
import smollm_gguf

pytestmark = pytest.mark.model

PROMPT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def folder(cli, tmp_path_factory):
    """Holds f32.gguf, and the store `s` that it was imported to."""
    folder = tmp_path_factory.mktemp("llama")
    smollm_gguf.write(folder / "f32.gguf")
    cli("import", folder / "s", folder / "f32.gguf")
    yield folder
    shutil.rmtree(folder)


def run(*argv):
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=600, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def answer(model):
    return run("llama-simple", "-m", model, "-n", "10", PROMPT).partition("assistant\n")[2]


def tensors_of(model):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(model).tensors}


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0"])
def test_a_quantized_model_answers_and_equals_llama_quantize(cli, folder, scheme):
    cli("quantize", folder / "s", "--scheme", scheme, "--to", scheme)
    cli("export", folder / "s", folder / "ours.gguf", "-c", scheme, "--force")
    assert "Paris" in answer(folder / "ours.gguf")

    run("llama-quantize", "--pure", folder / "f32.gguf", folder / "theirs.gguf", scheme)
    ours, theirs = tensors_of(folder / "ours.gguf"), tensors_of(folder / "theirs.gguf")
    assert {name: ours[name].tensor_type for name in ours} == {name: theirs[name].tensor_type for name in theirs}
    assert [name for name in ours if not np.array_equal(ours[name].data, theirs[name].data)] == []


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_cast_model_answers(cli, folder, dtype):
    cli("export", folder / "s", folder / "ours.gguf", "--cast", dtype, "--force")
    assert "Paris" in answer(folder / "ours.gguf")
