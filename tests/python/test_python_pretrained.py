"""Whole models between a store and transformers, whose own from_pretrained() gives the expected values."""

import gc
import json
import os
import sys
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from data_files import damage, mapped_file
from pretrained_models import ARCHITECTURES, WORDS, logits, tiny, tokenizer
from transformers import AutoModelForCausalLM

import tsrdb
from tsrdb import _model_classes, _torch
from tsrdb.transformers import (
    export_pretrained,
    import_pretrained,
    load_pretrained,
    load_processor,
    load_tokenizer,
    pretrained_files,
    save_pretrained,
)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def llama(store, folder):
    """A model that is in the store, and in the folder."""
    model = tiny()
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    import_pretrained(store, folder)
    return model


def edit_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def is_borrowed(tensor, store):
    return mapped_file(tensor.data_ptr()).startswith(str(store))


def assert_same(model, expected):
    assert type(model) is type(expected) and not model.training
    assert torch.equal(logits(model), logits(expected))
    ours, theirs = ({**each.config.to_dict(), "_name_or_path": "", "architectures": None} for each in (model, expected))
    assert ours == theirs
    assert [name for name, _ in model.named_parameters()] == [name for name, _ in expected.named_parameters()]
    if expected.can_generate():
        assert model.generation_config.to_dict() == expected.generation_config.to_dict()


# ---- Configuration and class ----


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_model_is_the_one_that_from_pretrained_makes(store, folder, tmp_path, architecture):
    tiny(architecture).save_pretrained(folder)
    auto = getattr(transformers, ARCHITECTURES[architecture][0])
    expected = auto.from_pretrained(folder)

    import_pretrained(store, folder)
    model = load_pretrained(store)
    assert_same(model, expected)
    assert_same(load_pretrained(store, model_class=auto), expected)
    assert model.name_or_path == model.config.name_or_path == str(store)
    copies = [name for name, weight in model.named_parameters() if weight.ndim > 1 and not is_borrowed(weight, store)]
    assert [name for name in copies if ".experts." not in name] == []  # transformers 5 fuses the experts.

    save_pretrained(store, expected, "live")
    assert_same(load_pretrained(store, "live"), expected)
    export_pretrained(store, tmp_path / "exported", "live")
    assert_same(auto.from_pretrained(tmp_path / "exported"), expected)


def test_a_models_own_class_reads_the_configuration_its_own_way(store, folder):
    tiny("MistralForCausalLM").save_pretrained(folder)
    import_pretrained(store, folder)
    own = transformers.MistralForCausalLM
    assert_same(load_pretrained(store, model_class=own), own.from_pretrained(folder))


def test_a_misspelt_architecture_gets_the_class_of_its_task(store, folder, llama):
    edit_config(folder, architectures=["LLaMAForCausalLM"])
    import_pretrained(store, folder)
    assert_same(load_pretrained(store), AutoModelForCausalLM.from_pretrained(folder))

    edit_config(folder, architectures=None)
    import_pretrained(store, folder)
    with pytest.raises(ValueError, match="model_class="):
        load_pretrained(store)


def test_options_override_settings_and_may_ask_for_a_new_head(store, folder, llama):
    options = {"rms_norm_eps": 0.5, "attn_implementation": "eager", "dtype": torch.float64}
    model = load_pretrained(store, **options)
    assert_same(model, AutoModelForCausalLM.from_pretrained(folder, **options))
    assert model.config._attn_implementation == "eager" and model.config.rms_norm_eps == 0.5

    auto = transformers.AutoModelForSequenceClassification
    classifier, report = load_pretrained(store, model_class=auto, num_labels=5, output_loading_info=True)
    assert logits(classifier).shape == (1, 5) and list(report["missing_keys"]) == ["score.weight"]


def test_generation_settings_in_an_old_configuration_are_kept(store, folder, llama):
    (folder / "generation_config.json").unlink()
    edit_config(folder, num_beams=3)
    import_pretrained(store, folder)
    expected = AutoModelForCausalLM.from_pretrained(folder).generation_config.num_beams
    assert load_pretrained(store).generation_config.num_beams == expected == 3


def test_a_configuration_in_the_metadata_loads_and_exports(store, folder, tmp_path):
    """That is where release 0.1 put it."""
    tiny("Mamba2ForCausalLM").save_pretrained(folder)
    metadata = {name: (folder / name).read_text() for name in ("config.json", "generation_config.json")}
    tsrdb.import_files(store, folder / "model.safetensors", metadata=metadata)
    assert not tsrdb.open(store).files
    expected = AutoModelForCausalLM.from_pretrained(folder)
    assert_same(load_pretrained(store), expected)
    export_pretrained(store, tmp_path / "exported")
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "exported"), expected)

    import_pretrained(store, folder, "new")
    assert tsrdb.open(store, "new").metadata.items() >= metadata.items()


def test_a_pack_serves_as_a_store_does(store, tmp_path, llama):
    pack = tmp_path / "model.tsrpack"
    tsrdb.export_file(store, pack)
    model = load_pretrained(pack)
    assert torch.equal(logits(model), logits(llama)) and is_borrowed(model.lm_head.weight, pack)
    assert load_tokenizer(pack).encode("two") == [WORDS.index("two")]


def test_damage_to_a_weight_or_the_configuration_is_raised(store, folder, llama):
    damage(store, llama.lm_head.weight.detach())
    with pytest.raises(tsrdb.CorruptionError, match="embed_tokens"):
        load_pretrained(store)
    load_pretrained(store, verify=False)
    damage(store, memoryview((folder / "config.json").read_bytes()))
    with pytest.raises(tsrdb.CorruptionError, match=r"config\.json"):
        load_pretrained(store)


# ---- Stored code ----

CODE = """
import os, transformers
os.environ["STORED_CODE"] = "ran"

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class OwnModel(transformers.LlamaForCausalLM):
    config_class = OwnConfig

class OwnTokenizer(transformers.PreTrainedTokenizerFast):
    pass
"""


def test_stored_code_runs_only_when_it_is_trusted(store, folder, llama, tmp_path, monkeypatch):
    monkeypatch.setenv("STORED_CODE", "idle")
    monkeypatch.setattr("builtins.input", lambda _: "y")
    monkeypatch.syspath_prepend(tmp_path / "modules")
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "own.py").write_text(CODE)
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_config(folder, model_type="own", architectures=["OwnModel"], auto_map=auto_map)
    settings = {"tokenizer_class": "OwnTokenizer", "auto_map": {"AutoTokenizer": [None, "own.OwnTokenizer"]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    import_pretrained(store, folder)

    for load in (load_pretrained, load_tokenizer):
        with pytest.raises(ValueError, match="trust_remote_code=True"):
            load(store)
    export_pretrained(store, tmp_path / "exported")
    assert os.environ["STORED_CODE"] == "idle"

    model = load_pretrained(store, trust_remote_code=True)
    assert type(model).__name__ == "OwnModel" and torch.equal(logits(model), logits(llama))
    assert is_borrowed(model.lm_head.weight, store)
    assert type(load_tokenizer(store, trust_remote_code=True)).__name__ == "OwnTokenizer"
    save_pretrained(store, model, "live")
    assert torch.equal(logits(load_pretrained(store, "live", trust_remote_code=True)), logits(llama))


# ---- Subtrees ----


@pytest.mark.parametrize("prefix", ["nets.ema", "nets.ema."])
def test_a_subtree_of_a_training_checkpoint_loads_and_exports(store, tmp_path, prefix):
    model, average, moments = tiny(), tiny(), torch.rand(4096)
    state = {"nets": {"ema": average.state_dict(), "ema2": model.state_dict()}, "optimizer": [moments], "step": 7}
    tsrdb.save(store, state, files=pretrained_files(model, tokenizer()))
    damage(store, moments)  # The optimizer's state is not read.

    loaded = load_pretrained(store, prefix=prefix)
    assert torch.equal(logits(loaded), logits(average)) and is_borrowed(loaded.lm_head.weight, store)
    export_pretrained(store, tmp_path / "exported", prefix=prefix)
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "exported"), loaded)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "exported").encode("two") == [WORDS.index("two")]


def test_a_checkpoint_without_the_right_prefix_gives_no_random_model(store):
    model = tiny()
    tsrdb.save(store, {"net": model.state_dict(), "step": 7}, files=pretrained_files(model))
    with pytest.raises(tsrdb.NotFoundError, match=r"pass prefix='net\.'"):
        load_pretrained(store)
    with pytest.raises(tsrdb.NotFoundError, match=r"no tensors under 'ema\.'"):
        load_pretrained(store, prefix="ema")


def test_a_component_of_a_pipeline_has_the_configuration_in_its_folder(store):
    model = tiny(num_hidden_layers=1)
    files = pretrained_files(tiny()) | {f"text_encoder/{name}": data for name, data in pretrained_files(model).items()}
    tsrdb.save(store, {"text_encoder": model.state_dict()}, files=files)
    assert torch.equal(logits(load_pretrained(store, prefix="text_encoder")), logits(model))


def test_a_subfolder_is_not_mixed_with_the_main_weights(store):
    model = tiny()
    files = pretrained_files(model) | {"draft/config.json": pretrained_files(tiny(rms_norm_eps=0.5))["config.json"]}
    tsrdb.save(store, model.state_dict(), files=files)
    with pytest.raises(ValueError, match="pass prefix="):
        load_pretrained(store, subfolder="draft")


def test_the_shards_of_a_distributed_checkpoint_are_joined(store):
    model = tiny()
    state = {f"model.{name}": weight for name, weight in model.state_dict().items()}
    name = "model.model.layers.0.mlp.up_proj.weight"
    whole = state.pop(name)
    tsrdb.save(store, state, files=pretrained_files(model))
    with tsrdb.transaction(store) as txn:  # As two ranks would write them.
        for row in (0, 32):
            shard = _torch.wrap(f"{name}@{row},0", whole[row : row + 32], (whole.shape, (row, 0)))
            txn._native.put_all("main", [(shard.name, shard)], None)
    assert torch.equal(logits(load_pretrained(store, prefix="model")), logits(model))


# ---- Adapters ----


def with_lora(model):
    config = peft.LoraConfig(init_lora_weights=False, target_modules=["v_proj"], modules_to_save=["norm"])
    adapted = peft.get_peft_model(model, config).eval()
    torch.nn.init.normal_(adapted.base_model.model.model.norm.modules_to_save["default"].weight)
    return adapted


def test_an_adapter_beside_its_base_is_applied(store, folder, llama, tmp_path):
    plain = logits(llama)
    with_lora(llama).save_pretrained(folder)
    edit = json.loads((folder / "adapter_config.json").read_text()) | {"base_model_name_or_path": str(folder)}
    (folder / "adapter_config.json").write_text(json.dumps(edit))  # transformers 4 looks for the base there.
    expected = logits(AutoModelForCausalLM.from_pretrained(folder))
    assert not torch.allclose(expected, plain)

    import_pretrained(store, folder)
    model = load_pretrained(store)
    assert torch.equal(logits(model), expected) and is_borrowed(model.lm_head.weight, store)
    assert torch.equal(logits(load_pretrained(store, adapter=False)), plain)
    export_pretrained(store, tmp_path / "exported")
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(tmp_path / "exported")), expected)

    save_pretrained(store, merged := tiny())  # The adapter belonged to the old weights.
    assert torch.equal(logits(load_pretrained(store)), logits(merged))


def test_a_base_takes_an_adapter_from_a_collection_a_store_or_a_directory(store, folder, llama, tmp_path):
    adapted = with_lora(load_pretrained(store))
    adapted.save_pretrained(tmp_path / "lora")
    import_pretrained(store, tmp_path / "lora", "imported")
    save_pretrained(store, adapted, "saved")
    save_pretrained(tmp_path / "lora.tsr", adapted)
    for adapter in ("imported", "saved", tmp_path / "lora.tsr", tmp_path / "lora"):
        assert torch.equal(logits(load_pretrained(store, adapter=adapter)), logits(adapted)), adapter

    export_pretrained(store, tmp_path / "exported", "saved")
    assert torch.equal(logits(peft.PeftModel.from_pretrained(llama, tmp_path / "exported")), logits(adapted))
    with pytest.raises(tsrdb.NotFoundError, match=r"only an adapter.*adapter="):
        load_pretrained(store, "saved")
    with pytest.raises(tsrdb.NotFoundError, match="is no adapter"):
        load_pretrained(store, adapter="main")
    with pytest.raises(tsrdb.NotFoundError, match="neither a collection"):
        load_pretrained(store, adapter="absent")


def test_saving_an_adapter_replaces_only_an_adapter(store, llama):
    expected = logits(llama)
    tuned = peft.get_peft_model(llama, peft.LoraConfig(target_modules=["v_proj"]))
    with pytest.raises(ValueError, match="name another collection"):
        save_pretrained(store, tuned)
    assert torch.equal(logits(load_pretrained(store)), expected)
    assert save_pretrained(store, tuned, "lora") < save_pretrained(store, tuned, "lora")


@pytest.mark.skipif(transformers.__version__.startswith("4."), reason="its load_adapter() only logs what is missing")
def test_an_adapter_for_another_model_is_refused(store, llama):
    save_pretrained(store, with_lora(tiny(num_hidden_layers=1)), "shallow")
    with pytest.raises(ValueError, match=r"does not fit.*layers\.1"):
        load_pretrained(store, adapter="shallow")


# ---- Tokenizers, saving and exporting ----


def test_a_tokenizer_comes_from_the_store_and_leaves_no_files(store, llama, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    loaded = load_tokenizer(store, padding_side="left")
    assert loaded.encode("three four") == [WORDS.index("three"), WORDS.index("<unk>")]
    assert loaded.apply_chat_template([{"role": "user", "content": "one"}], tokenize=False) == "<s> one"
    assert (loaded.padding_side, loaded.name_or_path) == ("left", str(store))
    del loaded
    gc.collect()
    assert not list(scratch.iterdir())

    save_pretrained(store, llama, "bare")
    for load in (load_tokenizer, load_processor):
        with pytest.raises(tsrdb.NotFoundError, match=r"has no (tokenizer|processor)"):
            load(store, "bare")


def test_a_processor_comes_from_the_store(store):
    save_pretrained(store, tiny(), tokenizer=transformers.WhisperFeatureExtractor(feature_size=7))
    assert load_processor(store).feature_size == 7


def test_a_live_model_is_saved_with_its_present_settings_over_the_old_files(store, llama):
    model = tiny(num_hidden_layers=1).to(torch.bfloat16)
    model.generation_config.eos_token_id = [3, 4]
    save_pretrained(store, torch.nn.DataParallel(model), metadata={"step": 3})
    loaded = load_pretrained(store)
    assert (loaded.config.num_hidden_layers, loaded.dtype) == (1, torch.bfloat16)
    assert loaded.generation_config.eos_token_id == [3, 4] and tsrdb.open(store).metadata == {"step": 3}
    assert torch.equal(loaded.lm_head.weight, model.lm_head.weight)
    assert load_tokenizer(store).encode("two") == [WORDS.index("two")]


def test_an_export_states_the_dtype_that_it_has(store, folder, llama, tmp_path):
    export_pretrained(store, tmp_path / "same")
    for file in folder.glob("*.j*"):
        assert (tmp_path / "same" / file.name).read_bytes() == file.read_bytes()

    export_pretrained(store, tmp_path / "cast", cast="f16")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "cast", dtype="auto").dtype == torch.float16
    tsrdb.save(store, llama.to(torch.bfloat16).state_dict())
    export_pretrained(store, tmp_path / "saved")
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "saved", dtype="auto"), load_pretrained(store))


def test_a_quantized_model_is_exported_only_as_floats(store, llama, tmp_path):
    tsrdb.quantize(store, to="int8", axis=0)
    with pytest.raises((tsrdb.UnsupportedError, ValueError), match="dequantize"):
        export_pretrained(store, tmp_path / "exported", "int8")
    export_pretrained(store, tmp_path / "exported", "int8", dequantize=True)
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path / "exported"), load_pretrained(store, "int8"))


# ---- Versions ----


def test_transformers_before_4_56_is_given_the_dtype_under_its_old_name(store, llama, monkeypatch):
    class OldLlama(transformers.LlamaForCausalLM):
        @classmethod
        def from_pretrained(cls, _, *, torch_dtype, **options):
            assert "dtype" not in options
            return torch_dtype

    monkeypatch.setattr(_model_classes, "transformers", SimpleNamespace(__version__="4.55.4"))
    assert load_pretrained(store, model_class=OldLlama) == torch.float32


def test_a_model_that_is_verified_once_leaves_a_receipt(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TSRDB_RECEIPTS", str(tmp_path / "receipts"))
    model = tiny()
    model.resize_token_embeddings(4096, mean_resizing=False)  # Small tensors get no receipt.
    save_pretrained(store, model)
    assert torch.equal(logits(load_pretrained(store, verify="once")), logits(model))
    assert list((tmp_path / "receipts").glob("*.receipt"))
