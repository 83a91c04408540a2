"""The installed wheel's plug-in in real vLLM, on the CPU: tools/dev vllm. transformers gives the expected values."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection

import pytest
import tokenizers
import torch
import transformers

import tsrdb
from tsrdb.transformers import pretrained_files, save_pretrained

WORDS = [f"w{number}" for number in range(64)]
PROMPT = [5, 17, 42, 9]
ENGINE = {"load_format": "tsrdb", "dtype": "float32", "max_model_len": 64, "max_num_seqs": 2}


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    """Small, uncompiled, silent, and on loopback alone."""
    settings = {
        "DO_NOT_TRACK": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "VLLM_CACHE_ROOT": str(tmp_path_factory.mktemp("cache")),
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_SERVER_DEV_MODE": "1",  # For /collective_rpc.
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield


def llama(seed, **settings):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        **sizes | settings, num_attention_heads=2, tie_word_embeddings=True, initializer_range=0.2, eos_token_id=None
    )
    return transformers.LlamaForCausalLM(config).eval()


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{% for message in messages %}w5 {{ message.content }}{% endfor %}"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, unk_token="w0", chat_template=template)


class Server:
    def __init__(self, model, log):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.model, self.log = str(model), log
        options = [f"--{key.replace('_', '-')}={value}" for key, value in ENGINE.items()]
        options += ["--host=127.0.0.1", f"--port={self.port}", "--enforce-eager"]
        with log.open("w") as output:
            # What `vllm serve` runs. The command itself fails in the CPU build, whose package has another name.
            argv = [sys.executable, "-m", "vllm.entrypoints.launchers.api_server.entry", f"--model={model}", *options]
            self.process = subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True)

    def post(self, path, **body):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()

    def wait_until_ready(self):
        deadline = time.monotonic() + 1800
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                if self.post("/ping")[0] == 200:
                    return
            time.sleep(1)
        pytest.fail(self.log.read_text()[-8000:], pytrace=False)

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def reload(self, **kwargs):
        reply = self.post("/collective_rpc", method="reload_weights", kwargs=kwargs)
        assert self.post("/reset_prefix_cache")[0] == 200
        return reply

    def assert_serves(self, model):
        """Through the chat template, which supplies the first token."""
        messages = [{"role": "user", "content": " ".join(WORDS[token] for token in PROMPT[1:])}]
        request = {"model": self.model, "messages": messages, "max_tokens": 1, "temperature": 0}
        request |= {"logprobs": True, "top_logprobs": 5}
        status, reply = self.post("/v1/chat/completions", **request)
        assert status == 200, reply
        likeliest = json.loads(reply)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        with torch.no_grad():
            values, tokens = model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1).topk(5)
        expected = {WORDS[token]: value for token, value in zip(tokens.tolist(), values.tolist(), strict=True)}
        assert {entry["token"].strip(): entry["logprob"] for entry in likeliest} == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(model):
        servers.append(Server(model, tmp_path / "vllm.log"))
        servers[-1].wait_until_ready()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def flip_a_bit(store, weight):
    needle = weight.detach().numpy().tobytes()[:64]
    (file,) = [file for file in store.glob("*.data") if needle in file.read_bytes()]
    offset = file.read_bytes().index(needle)
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes([needle[0] ^ 1]))


def test_a_store_is_served_and_each_sound_commit_is_reloaded(serve, tmp_path):
    store, first, second, damaged = tmp_path / "model.tsr", llama(1), llama(2), llama(3)
    first.save_pretrained(tmp_path / "directory")
    tokenizer().save_pretrained(tmp_path / "directory")
    tsrdb.import_files(store, tmp_path / "directory")
    server = serve(store)
    server.assert_serves(first)

    tsrdb.save(store, second.state_dict())
    server.assert_serves(first)
    assert server.reload()[0] == 200
    server.assert_serves(second)

    tsrdb.save(store, llama(4, num_hidden_layers=1).state_dict())
    status, reason = server.reload()
    assert status != 200 and "is absent, but was" in reason
    tsrdb.save(store, damaged.state_dict())
    flip_a_bit(store, damaged.model.layers[1].mlp.up_proj.weight)
    status, reason = server.reload()
    assert status != 200 and "layers.1.mlp.up_proj.weight" in reason
    server.assert_serves(second)


def test_a_pack_is_served_and_reloaded_once_it_is_replaced(serve, tmp_path):
    store, pack, first, second = tmp_path / "model.tsr", tmp_path / "model.tsrpack", llama(1), llama(2)
    save_pretrained(store, first, tokenizer=tokenizer())
    tsrdb.export_file(store, pack)
    server = serve(pack)
    server.assert_serves(first)

    save_pretrained(store, second)
    tsrdb.export_file(store, pack, force=True)
    assert server.reload()[0] == 200
    server.assert_serves(second)


def configure(model, **options):
    from vllm.engine.arg_utils import EngineArgs

    return EngineArgs(model=str(model), **ENGINE | options).create_engine_config()


def test_a_subtree_of_another_collection_can_be_chosen(tmp_path):
    store, model = tmp_path / "run.tsr", llama(1, num_hidden_layers=3)
    state = {"net": model.state_dict(), "moments": torch.ones(9)}
    tsrdb.save(store, state, "step-7", files=pretrained_files(model, tokenizer()))
    config = configure(store, model_loader_extra_config={"collection": "step-7", "prefix": "net"})
    assert config.model_config.hf_config.num_hidden_layers == 3 and config.model_config.served_model_name == str(store)

    from vllm.model_executor.model_loader import get_model_loader

    weights = dict(get_model_loader(config.load_config).get_all_weights(config.model_config, torch.nn.Module()))
    torch.testing.assert_close(weights, dict(model.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ([], r"no config\.json"),
        (["config.json"], "no tokenizer"),
        (["config.json", "tokenizer.json", "adapter_config.json"], "has an adapter"),
    ],
)
def test_a_store_that_cannot_be_served_as_it_is_says_why(tmp_path, files, reason):
    tsrdb.save(tmp_path / "s", {"w": torch.ones(1)}, files=dict.fromkeys(files, b"{}"))
    with pytest.raises(tsrdb.Error, match=reason):
        configure(tmp_path / "s")


def test_other_load_formats_are_left_alone(tmp_path):
    llama(1).save_pretrained(tmp_path)
    assert configure(tmp_path, load_format="auto", skip_tokenizer_init=True).model_config.model == str(tmp_path)
