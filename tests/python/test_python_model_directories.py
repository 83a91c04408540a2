"""Each library loads a directory that has been through a store, with the weights that were saved last."""

import json
import shutil

import pytest
import torch
import transformers
from exact_comparison import assert_same
from safetensors.torch import load_file

import tsrdb

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
IDS = torch.tensor([[5, 6, 7]])
SIZES = {"vocab_size": len(WORDS), "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}


def tokenizer():
    return transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})


def llama():
    config = transformers.LlamaConfig(num_attention_heads=2, tie_word_embeddings=True, **SIZES)
    return transformers.LlamaForCausalLM(config).eval()


@pytest.fixture
def original(tmp_path):
    return tmp_path / "original"


@pytest.fixture
def through_store(store, original, tmp_path):
    """Imports `original` and deletes it, saves any new state, and exports."""

    def run(state=None, **options):
        tsrdb.import_files(store, original)
        shutil.rmtree(original)
        if state is not None:
            tsrdb.save(store, state)
        tsrdb.export_file(store, tmp_path / "out", format="directory", **options)
        return str(tmp_path / "out")

    return run


@pytest.mark.parametrize("shard_size", [None, 500])
def test_transformers_loads_the_model_of_a_training_checkpoint(original, through_store, shard_size):
    llama().bfloat16().save_pretrained(original)
    tokenizer().save_pretrained(original)
    tuned = llama()
    state = {"model": tuned.state_dict(), "moments": [torch.ones(3)], "step": 7}
    folder = through_store(state, strip_prefix="model.", shard_size=shard_size)
    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()) and loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert torch.equal(loaded(IDS).logits, tuned(IDS).logits)
    options = {"max_new_tokens": 3, "do_sample": False}
    expected = transformers.pipeline("text-generation", tuned, tokenizer=tokenizer())("a b", **options)
    assert transformers.pipeline("text-generation", folder)("a b", **options) == expected


def test_sentence_transformers_loads_every_module(original, through_store, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    transformers.BertModel(transformers.BertConfig(num_attention_heads=2, **SIZES)).save_pretrained(tmp_path / "bert")
    tokenizer().save_pretrained(tmp_path / "bert")
    stages = [modules.Transformer(str(tmp_path / "bert")), modules.Pooling(8), modules.Dense(8, 4), modules.Normalize()]
    model = SentenceTransformer(modules=stages, device="cpu")
    model.save(str(original), create_model_card=False)
    loaded = SentenceTransformer(through_store(), device="cpu")
    assert loaded.encode("a c").tolist() == model.encode("a c").tolist()


@pytest.mark.parametrize("beside_base", [False, True])
def test_peft_loads_an_adapter(original, through_store, tmp_path, beside_base):
    import peft

    base_folder = original if beside_base else tmp_path / "base"
    llama().save_pretrained(base_folder)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(transformers.LlamaForCausalLM.from_pretrained(base_folder), config)
    model.save_pretrained(original)
    folder = through_store(shard_size=100)
    if beside_base:
        loaded = transformers.LlamaForCausalLM.from_pretrained(folder)
    else:
        loaded = peft.PeftModel.from_pretrained(transformers.LlamaForCausalLM.from_pretrained(base_folder), folder)
    assert torch.equal(loaded(IDS).logits, model(IDS).logits)


def test_timm_loads_a_model(original, through_store):
    import timm

    model, image = timm.create_model("test_resnet", num_classes=3).eval(), torch.rand(1, 3, 32, 32)
    timm.models._hub.save_for_hf(model, original, safe_serialization="both")
    loaded = timm.create_model(f"local-dir:{through_store()}", pretrained=True).eval()
    assert torch.equal(loaded(image), model(image))


def test_diffusers_loads_a_pipeline_or_one_component(store, original, through_store, tmp_path):
    import diffusers

    blocks = {"block_out_channels": [4], "norm_num_groups": 2, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        down_block_types=["DownBlock2D"],
        up_block_types=["UpBlock2D"],
        cross_attention_dim=8,
        attention_head_dim=2,
        **blocks,
    )
    encoder = transformers.BertModel(transformers.BertConfig(num_attention_heads=2, **SIZES))
    parts = {"unet": unet, "vqvae": diffusers.AutoencoderKL(**blocks), "bert": encoder}
    diffusers.LDMTextToImagePipeline(
        tokenizer=tokenizer(), scheduler=diffusers.DDIMScheduler(), **parts
    ).save_pretrained(original, max_shard_size="4KB")
    loaded = diffusers.DiffusionPipeline.from_pretrained(through_store(shard_size=4000))
    for name, part in parts.items():
        assert_same(dict(getattr(loaded, name).state_dict()), dict(part.state_dict()))
    assert loaded.tokenizer("a")["input_ids"] == tokenizer()("a")["input_ids"]

    tsrdb.save(store, {"ema": {"unet": {name: 2 * tensor for name, tensor in unet.state_dict().items()}}})
    tsrdb.export_file(store, tmp_path / "unet", format="directory", strip_prefix="ema.unet.")
    alone = diffusers.UNet2DConditionModel.from_pretrained(tmp_path / "unet")
    assert torch.equal(alone.conv_in.weight, 2 * unet.conv_in.weight)


def test_the_configuration_that_release_0_1_kept_as_metadata_becomes_a_file(store, tmp_path):
    model = llama()
    tsrdb.save(store, model.state_dict(), metadata={"config.json": model.config.to_json_string()})
    tsrdb.export_file(store, tmp_path / "out", format="directory")
    assert torch.equal(
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")(IDS).logits, model(IDS).logits
    )


def test_dequantizing_takes_the_scales_out_of_the_configuration(store, tmp_path):
    weights = {"a.weight": torch.ones(2, 2).to(torch.float8_e4m3fn), "a.weight_scale": torch.tensor(3.0)}
    tsrdb.save(store, weights, files={"config.json": b'{"size": 2, "quantization_config": {"quant_method": "fp8"}}'})
    tsrdb.export_file(store, tmp_path / "out", format="directory", dequantize=True)
    assert json.loads((tmp_path / "out/config.json").read_text()) == {"size": 2}
    assert_same(load_file(tmp_path / "out/model.safetensors"), {"a.weight": torch.full((2, 2), 3.0)})
