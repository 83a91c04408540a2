"""Tiny transformers models with random weights, and a tokenizer for them."""

import tokenizers
import torch
import transformers

TOKENS = torch.arange(3, 19)[None]
WORDS = ["<unk>", "<s>", "</s>", "one", "two", "three"]

_SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2}
_DECODER = {**_SMALL, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 8}
_BART = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}

# For each architecture, the Auto class that users load it with, and its settings.
ARCHITECTURES = {
    "LlamaForCausalLM": ("AutoModelForCausalLM", {**_DECODER, "tie_word_embeddings": True}),
    "MistralForCausalLM": (
        "AutoModelForCausalLM",
        {**_DECODER, "head_dim": 8, "sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"]},
    ),
    "MixtralForCausalLM": ("AutoModelForCausalLM", {**_DECODER, "num_local_experts": 2}),
    "Qwen3ForCausalLM": ("AutoModelForCausalLM", {**_DECODER, "head_dim": 8}),
    "Gemma2ForCausalLM": ("AutoModelForCausalLM", {**_DECODER, "head_dim": 8, "sliding_window": 4}),
    "GPT2LMHeadModel": ("AutoModelForCausalLM", {"vocab_size": 64, "n_embd": 32, "n_layer": 1, "n_head": 2}),
    "GPTNeoXForCausalLM": ("AutoModelForCausalLM", {**_SMALL, "intermediate_size": 64, "num_attention_heads": 2}),
    "Mamba2ForCausalLM": (
        "AutoModelForCausalLM",
        {**_SMALL, "num_heads": 8, "head_dim": 8, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    ),
    "BambaForCausalLM": ("AutoModelForCausalLM", {**_DECODER, **_MAMBA, "attn_layer_indices": [1]}),
    "FalconH1ForCausalLM": ("AutoModelForCausalLM", {**_DECODER, **_MAMBA, "mamba_d_ssm": 64}),
    "BertForMaskedLM": ("AutoModelForMaskedLM", {**_SMALL, "intermediate_size": 64, "num_attention_heads": 2}),
    "T5ForConditionalGeneration": (
        "AutoModelForSeq2SeqLM",
        {"vocab_size": 64, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 2},
    ),
    "BartForConditionalGeneration": ("AutoModelForSeq2SeqLM", {"vocab_size": 64, "d_model": 32, **_BART}),
    "ResNetForImageClassification": (
        "AutoModelForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]},
    ),
}


def tiny(architecture="LlamaForCausalLM", **settings):
    model_class = getattr(transformers, architecture)
    model = model_class(model_class.config_class(**ARCHITECTURES[architecture][1] | settings)).eval()
    for weight in model.parameters():  # Norms and biases start as constants, which would hide one that was not loaded.
        weight.data += 0.1 * torch.randn_like(weight)
    return model


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "{% for message in messages %}<s> {{ message.content }}{% endfor %}"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, unk_token="<unk>", bos_token="<s>", eos_token="</s>", chat_template=template
    )


@torch.no_grad()
def logits(model):
    if model.main_input_name == "pixel_values":
        return model(torch.linspace(0, 1, 3 * 16 * 16).reshape(1, 3, 16, 16)).logits
    inputs = {"decoder_input_ids": TOKENS} if model.config.is_encoder_decoder else {}
    return model(input_ids=TOKENS, **inputs).logits
