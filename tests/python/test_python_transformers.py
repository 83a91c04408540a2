"""Transformers models on borrowed tensors."""

import gc
import os
import re
import runpy
import shutil
import subprocess
import sys
from subprocess import PIPE

import pytest
import torch
import transformers
from data_files import mapped_file

import tsrdb
from tsrdb.transformers import import_pretrained, load_pretrained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = torch.tensor([[1, 17, 42, 5, 9, 33]])


def assert_borrowed_and_equal(model, expected, store):
    for name, parameter in model.named_parameters():
        if parameter.nbytes > 1 << 16:  # A tiny one may be copied.
            assert mapped_file(parameter.data_ptr()).startswith(str(store)), name
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert model.generation_config.eos_token_id == expected.generation_config.eos_token_id
    with torch.inference_mode():
        assert torch.equal(model(TOKENS).logits, expected(TOKENS).logits)


def test_a_model_directory_loads_from_the_store_alone(store, tmp_path):
    config = transformers.GPT2Config(vocab_size=512, n_embd=128, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    original = transformers.GPT2LMHeadModel(config).eval()
    original.generation_config.eos_token_id = [3, 4]
    original.save_pretrained(tmp_path / "model")

    import_pretrained(store, tmp_path / "model")
    assert_borrowed_and_equal(load_pretrained(store), original, store)
    assert_borrowed_and_equal(load_pretrained(store, model_class=transformers.AutoModelForCausalLM), original, store)
    import_pretrained(store, tmp_path / "model", "half", cast="bf16")
    assert load_pretrained(store, "half").dtype == torch.bfloat16
    for option in ("dtype", "torch_dtype"):
        assert load_pretrained(store, **{option: torch.float16}).dtype == torch.float16

    tsrdb.save(store, original.state_dict(), "bare")
    with pytest.raises(tsrdb.NotFoundError, match="config="):
        load_pretrained(store, "bare")
    with torch.inference_mode():
        logits = load_pretrained(store, "bare", config=tmp_path / "model")(TOKENS).logits
        assert torch.equal(logits, original(TOKENS).logits)


def test_the_example_ends_with_the_error_of_a_worker_that_fails(store, repository):
    tsrdb.save(store, {"w": torch.ones(1)})
    example = repository / "docs/examples/shared_model.py"
    done = subprocess.run([sys.executable, example, store], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "config.json" in done.stderr.strip().splitlines()[-1]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    store = tmp_path_factory.mktemp("pretrained") / "model.tsr"
    import_pretrained(store, MODEL)
    return store


@pytest.mark.model
def test_a_real_model_gives_the_logits_of_from_pretrained(pretrained):
    expected = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="auto")
    assert_borrowed_and_equal(load_pretrained(pretrained), expected, pretrained)


@pytest.mark.model
def test_four_workers_hold_one_copy_of_the_weights(pretrained, repository):
    gc.collect()  # Any model left in this process would take a share of the pages.
    example = repository / "docs/examples/shared_model.py"
    output = subprocess.run([sys.executable, example, pretrained], stdout=PIPE, text=True, check=True).stdout
    assert 0.95 <= float(re.search(r"([\d.]+) times", output)[1]) <= 1.1


@pytest.mark.model
def test_a_model_is_tuned_pushed_served_elsewhere_swapped_and_exported(repository, tmp_path):
    example = repository / "docs/examples/tune_and_serve.py"
    tune = runpy.run_path(example)["tune"]
    trainer, url, exported = tmp_path / "trainer.tsr", (tmp_path / "remote").as_uri(), tmp_path / "exported"
    host = tmp_path / "host"
    host.mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {"HF_HOME": str(host / "hub"), "HF_HUB_OFFLINE": "1"}

    tune(trainer, url)
    argv, pipes = [sys.executable, example, "serve", "server.tsr", url, exported], {"stdin": PIPE, "stdout": PIPE}
    with subprocess.Popen(argv, cwd=host, env=variables, text=True, **pipes) as server:
        print("The password is", file=server.stdin, flush=True)
        assert server.stdout.readline().startswith("step 4: 'The password is marmalade")
        tune(trainer, url)
        print("The password is", file=server.stdin, flush=True)
        assert server.stdout.readline().startswith("step 8: 'The password is zeppelin")
    assert server.returncode == 0 and os.listdir(host) == ["server.tsr"]

    expected = transformers.AutoModelForCausalLM.from_pretrained(exported)
    assert_borrowed_and_equal(load_pretrained(trainer), expected, trainer)
    tokenizers = map(transformers.AutoTokenizer.from_pretrained, (exported, MODEL))
    ours, original = (each.apply_chat_template([{"role": "user", "content": "Hi"}]) for each in tokenizers)
    assert ours == original
    shutil.rmtree(tmp_path)  # It holds over a gigabyte.
