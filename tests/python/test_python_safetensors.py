"""safetensors' functions on bytes and on modules, checked against the library itself."""

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.flax
import safetensors.numpy
import safetensors.torch
import torch
from exact_comparison import assert_same
from random_arrays import noise

import tsrdb.flax
import tsrdb.numpy
import tsrdb.torch

NUMBERS = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "complex64"]
WIDE = ["uint64", "int64", "float64"]
TORCH_ONLY = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
VALUES = np.arange(6).reshape(2, 3)
SHAPES = {'sca"lar': noise(()), "žádný": noise((0, 2))}

MODULES = {
    "numpy": lambda: {name: VALUES.astype(name) for name in NUMBERS + WIDE} | SHAPES,
    "flax": lambda: {name: jnp.asarray(VALUES.astype(name)) for name in NUMBERS},
    "torch": lambda: (
        {name: torch.tensor(VALUES).to(getattr(torch, name)) for name in NUMBERS + WIDE + TORCH_ONLY}
        | {name: torch.tensor(array) for name, array in SHAPES.items()}
    ),
}


def comparable(tensors):
    return {
        name: (type(tensor).__name__, tensor if torch.is_tensor(tensor) else np.asarray(tensor))
        for name, tensor in sorted(tensors.items())
    }


@pytest.mark.parametrize("module", MODULES)
def test_bytes_are_those_of_safetensors_both_ways(store, module):
    ours, theirs, tensors = getattr(tsrdb, module), getattr(safetensors, module), MODULES[module]()
    for metadata in (None, {"note": "é\n"}):
        data = theirs.save(dict(tensors), metadata)
        assert ours.save(tensors, metadata) == data
    assert ours.save({}) == theirs.save({}) and ours.load(ours.save({})) == {}
    ours.save_file(tensors, store)
    for found in (ours.load(data), ours.load(memoryview(data)), ours.load_file(store)):
        assert_same(comparable(found), comparable(theirs.load(data)))


def test_bytes_hold_the_values_of_any_layout_and_load_as_writable():
    weight = torch.arange(6.0).reshape(2, 3).requires_grad_()
    tensors = {"a": weight, "b": weight, "c": weight.T, "d": (weight * 1j).conj()}
    assert_same(
        dict(sorted(safetensors.torch.load(tsrdb.torch.save(tensors)).items())),
        dict.fromkeys(tensors) | {name: tensor.detach() for name, tensor in tensors.items()},
    )
    found = tsrdb.numpy.load(tsrdb.numpy.save({"a": VALUES.astype(">i4")[::-1]}))["a"]
    found += 1
    assert_same(found, VALUES.astype("<i4")[::-1] + 1)


def test_what_safetensors_cannot_hold_or_read_is_refused(store):
    for save in (tsrdb.torch.save, lambda tensors: tsrdb.torch.save_file(tensors, store)):
        with pytest.raises(TypeError, match="'w'.*sparse"):
            save({"w": torch.eye(2).to_sparse()})
    with pytest.raises(TypeError, match="'w', of dtype c128"):
        tsrdb.numpy.save({"w": np.ones(1, complex)})
    with pytest.raises(TypeError, match="metadata"):
        tsrdb.numpy.save({}, {"step": 1})
    with pytest.raises(ValueError, match="reserved"):
        tsrdb.numpy.save({"__metadata__": noise(1)})
    for data in (b"", b"not safetensors", safetensors.numpy.save({"w": noise(4)})[:-1]):
        with pytest.raises(tsrdb.FormatError, match="the data"):
            tsrdb.numpy.load(data)


def model(tied=True, **extra):
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(3, 3) for name in ("head", "embed", *extra)})
    if tied:
        layers.head.weight = layers.embed.weight
        layers.register_buffer("row", layers.embed.weight.detach()[1])
    return layers


@pytest.mark.parametrize("writer", [safetensors.torch, tsrdb.torch])
def test_a_tied_model_loads_from_either_library(store, writer):
    saved, loaded = model(), model()
    writer.save_model(saved, str(store), {"format": "pt"})
    assert tsrdb.torch.load_model(loaded, store) == (set(), [])
    assert_same(loaded.state_dict(), saved.state_dict())
    assert loaded.head.weight is loaded.embed.weight
    assert tsrdb.safe_open(store, "pt").metadata()["format"] == "pt"


@pytest.mark.parametrize(("saved", "loaded"), [({}, {"tied": False}), ({"old": 1}, {"new": 1})])
def test_missing_and_unexpected_names_are_those_of_safetensors(store, saved, loaded):
    safetensors.torch.save_model(model(**saved), str(store))
    results = []
    for library in (safetensors.torch, tsrdb.torch):
        missing, unexpected = library.load_model(model(**loaded), store, strict=False)
        with pytest.raises(RuntimeError) as failure:
            library.load_model(model(**loaded), store)
        results.append((missing, sorted(unexpected), str(failure.value)))
    assert results[0] == results[1]


def test_a_tie_never_hides_values_that_were_lost(store):
    tsrdb.torch.save_model(model(tied=False), store)
    with pytest.raises(RuntimeError, match='Unexpected key.*: "head.weight"$'):
        tsrdb.torch.load_model(model(), store)
    tsrdb.torch.save_file({name: value for name, value in model().state_dict().items() if "weight" not in name}, store)
    assert tsrdb.torch.load_model(model(), store, strict=False) == ({"embed.weight", "head.weight"}, [])
