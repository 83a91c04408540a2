"""tsrdb.torch.swap_weights(), on the CPU and on a GPU."""

import pytest
import torch
import transformers
from data_files import damage, mapped_file
from exact_comparison import assert_same
from torch import nn

import tsrdb
from tsrdb import _core, _torch
from tsrdb.torch import swap_weights
from tsrdb.transformers import import_pretrained, load_pretrained

TOKENS = torch.tensor([[1, 17, 42, 5]])


class Tied(nn.Module):
    def __init__(self, layers=1):
        super().__init__()
        self.embedding = nn.Embedding(300, 64)
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(layers))
        self.head = nn.Linear(64, 300, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("offset", torch.randn(64))
        self.register_buffer("count", torch.randint(1 << 40, ()))
        self.register_buffer("cache", torch.ones(2), persistent=False)

    def forward(self, tokens):
        return self.head(self.layers[0](self.embedding(tokens) + self.offset))


def values_of(model):
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}


def snapshot_of(store, state):
    tsrdb.save(store, state)
    return tsrdb.open(store)


@pytest.mark.parametrize("omitted", [None, "head.weight", "embedding.weight"])
def test_parameters_and_buffers_change_and_ties_stay(store, device, omitted):
    model, new = Tied().to(device), Tied()
    parameters, addresses = list(model.parameters()), [tensor.data_ptr() for tensor in model.state_dict().values()]
    with snapshot_of(store, {name: t for name, t in new.state_dict().items() if name != omitted}) as snapshot:
        swap_weights(model, snapshot)
    assert_same(values_of(model), values_of(new))
    assert model.head.weight is model.embedding.weight
    assert all(a is b and a.requires_grad for a, b in zip(parameters, model.parameters(), strict=True))
    if device == "cpu":
        assert mapped_file(model.head.weight.data_ptr()).startswith(str(store))
    else:
        assert [tensor.data_ptr() for tensor in model.state_dict().values()] == addresses


def test_ties_are_the_models_own(store):
    shared, separate = Tied(), Tied()
    shared.head.weight = nn.Parameter(shared.embedding.weight.detach())
    separate.head.weight = nn.Parameter(torch.zeros(300, 64))
    snapshot = snapshot_of(store, Tied().state_dict())
    for model in (shared, separate):
        swap_weights(model, snapshot)
        assert snapshot.compare(model.state_dict()) == []
    assert shared.head.weight.data_ptr() == shared.embedding.weight.data_ptr()
    assert separate.head.weight.data_ptr() != separate.embedding.weight.data_ptr()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"layers.0.bias": None}, tsrdb.NotFoundError, "'layers.0.bias'"),
        ({"count": None}, tsrdb.NotFoundError, "'count'"),
        ({"head.weight": None, "embedding.weight": None}, tsrdb.NotFoundError, "'head.weight'"),
        ({"layers.0.bias": torch.ones(1)}, ValueError, r"'layers.0.bias': it is f32 \[64\], but .* f32 \[1\]"),
        ({"layers.0.bias": torch.ones(64).half()}, ValueError, "cast=True"),
        ({"count": torch.tensor(1.5)}, ValueError, "'count': it is i64"),
        ({"head.weight": torch.ones(300, 64)}, ValueError, "are one tensor"),
        ({"layers.1.bias": torch.ones(64)}, ValueError, "no place for 'layers.1.bias'"),
        ({"head.bias": torch.ones(300)}, ValueError, "no place for 'head.bias'"),
        ({}, tsrdb.CorruptionError, "'layers.0.weight'"),
    ],
)
def test_nothing_changes_unless_everything_can(store, device, change, error, message):
    model, state = Tied().to(device), {**Tied().state_dict(), **change}
    before = values_of(model)
    tsrdb.save(store, {name: tensor for name, tensor in state.items() if tensor is not None})
    if not change:
        damage(store, state["layers.0.weight"][-1])
    with pytest.raises(error, match=message):
        swap_weights(model, tsrdb.open(store))
    assert_same(values_of(model), before)


def test_a_checkpoint_may_hold_more_than_the_model(store):
    model, new = Tied(), Tied(layers=2)
    snapshot = snapshot_of(store, {"model": new.state_dict(), "model_ema": Tied().state_dict(), "step": 3})
    for prefix in ("model", "model."):
        swap_weights(model, snapshot, prefix=prefix, strict=False)
        assert torch.equal(model(TOKENS), new(TOKENS))
    swap_weights(model, snapshot_of(store, {**values_of(model), "cache": torch.zeros(2), "other.bias": torch.ones(1)}))


def test_the_shards_of_a_distributed_checkpoint_are_joined(store, device):
    model, new = Tied().to(device), Tied()
    state = new.state_dict()
    whole = state.pop("layers.0.weight")
    tsrdb.save(store, state)
    txn = _core.Store(bytes(store)).begin(None)  # As two ranks would, without their processes.
    shards = {f"layers.0.weight@{row},0": (whole[row : row + 32], ((64, 64), (row, 0))) for row in (0, 32)}
    txn.put_all("main", [(name, _torch.wrap(name, *shard)) for name, shard in shards.items()], None)
    txn.commit()
    swap_weights(model, tsrdb.open(store))
    assert_same(values_of(model), values_of(new))


def test_floats_are_cast_when_asked_and_quantized_weights_expanded(store, device):
    new, half, full = Tied(), Tied().to(device, torch.bfloat16), Tied().to(device)
    swap_weights(half, snapshot_of(store, new.state_dict()), cast=True)
    tsrdb.quantize(store, to="int8", axis=0)
    swap_weights(full, tsrdb.open(store, "int8"))
    assert_same(values_of(half), values_of(new.bfloat16()))
    assert_same(values_of(full), dict(tsrdb.load(store, "int8", "torch", dequantize=True)))


@pytest.mark.parametrize("built_for_inference", [False, True])
def test_inference_mode_makes_no_difference(store, built_for_inference):
    new = Tied()
    with torch.inference_mode(built_for_inference):
        model = Tied()
    with torch.inference_mode():
        swap_weights(model, snapshot_of(store, new.state_dict()))
        assert torch.equal(model(TOKENS), new(TOKENS))
    assert model.head.weight.is_inference() == built_for_inference


def test_training_goes_on_after_a_swap_and_leaves_the_store_alone(store):
    model, new = Tied(), Tied()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    swap_weights(model, snapshot := snapshot_of(store, new.state_dict()))
    model(TOKENS).sum().backward()
    optimizer.step()
    assert snapshot.compare(model.state_dict()) == [
        "embedding.weight",
        "head.weight",
        "layers.0.bias",
        "layers.0.weight",
    ]
    assert_same(dict(tsrdb.load(store, framework="torch")), values_of(new))


def test_state_that_a_swap_could_not_reach_is_refused(store):
    model = Tied()
    model.register_state_dict_post_hook(lambda module, state, *_: state.update(offset=module.offset * 2))
    with pytest.raises(TypeError, match="'offset': not a parameter or a buffer"):
        swap_weights(model, snapshot_of(store, model.state_dict()))


SMALL = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "tie_word_embeddings": True}


# Mixtral's files have a tensor for each expert, which transformers renames and fuses.
@pytest.mark.parametrize(("family", "extra"), [("Llama", {}), ("Mixtral", {"num_local_experts": 2})])
def test_pretrained_models_take_a_published_checkpoint(store, tmp_path, device, family, extra):
    model_class = getattr(transformers, f"{family}ForCausalLM")
    for name in ("old", "new"):
        new = model_class(model_class.config_class(**SMALL, **extra)).eval()
        new.save_pretrained(tmp_path / name)
        import_pretrained(store, tmp_path / name, name)
    snapshot = tsrdb.open(store, "new")
    assert "lm_head.weight" not in snapshot
    for model in (load_pretrained(store, "old"), model_class.from_pretrained(tmp_path / "old")):
        swap_weights(model.to(device), snapshot)
        assert_same(values_of(model), values_of(new))
        assert model.lm_head.weight is model.model.embed_tokens.weight
        assert device != "cpu" or torch.equal(model(TOKENS).logits, new(TOKENS).logits)

    old = dict(tsrdb.open(store, "old", "torch"))
    for change, error, message in (
        ({"model.norm.weight": None}, tsrdb.NotFoundError, "model.norm.weight"),
        ({"model.norm.weight": torch.ones(3)}, ValueError, "model.norm.weight"),
        ({name: tensor.half() for name, tensor in old.items()}, ValueError, "cast=True"),
    ):
        with pytest.raises(error, match=message):
            swap_weights(model, snapshot_of(store, {name: t for name, t in (old | change).items() if t is not None}))
        assert_same(values_of(model), values_of(new))

    # Loading gives a checkpoint's odd tensors the model's dtype, and so must a swap.
    swap_weights(model, snapshot_of(store, old | {"model.norm.weight": torch.full((16,), 2.0).half()}))
    assert_same(values_of(model)["model.norm.weight"], torch.full((16,), 2.0))
