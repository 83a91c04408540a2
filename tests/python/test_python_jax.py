"""JAX arrays and pytrees."""

import functools

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from data_files import mapped_file
from exact_comparison import assert_same
from flax import nnx
from flax.training import train_state
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from random_arrays import noise

import tsrdb

jax.config.update("jax_num_cpu_devices", 2)


def assert_same_tree(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array) == isinstance(theirs, jax.Array)
        assert jax.typeof(ours) == jax.typeof(theirs)  # With its weakness.
        is_key = jnp.issubdtype(jax.typeof(theirs).dtype, jax.dtypes.prng_key)
        assert_same(*(np.asarray(jax.random.key_data(leaf) if is_key else leaf) for leaf in (ours, theirs)))


def test_arrays_keys_and_weak_types_come_back(store):
    dtypes = ["bool", "uint8", "int32", "float16", "bfloat16", "float8_e4m3fn", "complex64"]
    state = {
        "arrays": [jnp.asarray(np.arange(6).reshape(2, 3).astype(dtype)) for dtype in dtypes],
        "empty": jnp.zeros((0, 2)),
        "weak": [jnp.asarray(0.1), jnp.asarray(3), jnp.full((2,), -0.0)],
        "keys": [jax.random.key(1), jax.random.split(jax.random.key(2, impl="rbg")), jax.random.PRNGKey(3)],
        "host": noise(2),
    }
    tsrdb.save(store, state)
    assert_same_tree(tsrdb.load(store, framework="jax"), state)
    assert_same_tree(tsrdb.load(store, like=state), state)

    assert_same(tsrdb.load(store)["keys"][0], np.array([0, 1], np.uint32))
    assert_same(tsrdb.load(store, framework="torch")["weak"][0], torch.tensor(0.1))


def test_arrays_are_borrowed_and_64_bits_are_never_cut(store):
    arrays = {"big": np.array([2**40]), "fine": np.array([1 / 3]), "weight": noise(4096)}
    tsrdb.save(store, arrays)
    for found in (tsrdb.load(store, framework="jax"), dict(tsrdb.open(store, framework="jax"))):
        assert all(isinstance(array, jax.Array) for array in found.values())
        assert_same({name: np.asarray(array) for name, array in found.items()}, arrays)
        assert mapped_file(found["weight"].unsafe_buffer_pointer()).startswith(str(store))


def test_a_sharded_array_is_saved_whole_and_sharded_as_the_template_is(store):
    mesh = Mesh(jax.devices(), ("devices",))
    rows, columns = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["devices"], [None, "devices"]))
    tsrdb.save(store, {"w": jax.device_put(noise((4, 6)), rows)})
    assert_same(tsrdb.load(store), {"w": noise((4, 6))})

    abstract = jax.ShapeDtypeStruct((4, 6), "float32", sharding=columns)
    concrete = jax.device_put(noise((4, 6), 1), columns)
    for options in ({"like": {"w": abstract}}, {"like": {"w": concrete}}, {"device": columns}):
        found = tsrdb.load(store, framework="jax", **options)["w"]
        assert found.sharding == columns and len(found.addressable_shards) == 2
        assert_same(np.asarray(found), noise((4, 6)))
    assert tsrdb.load(store, framework="jax", device="cpu:1")["w"].devices() == {jax.devices()[1]}


def test_an_array_without_values_is_refused(store):
    deleted = jnp.ones(2)
    deleted.delete()
    for array, reason in [(deleted, "deleted"), (jnp.asarray(np.ones(2, jnp.int4)), "int4")]:
        with pytest.raises(TypeError, match=rf"state\['w'\].*{reason}"):
            tsrdb.save(store, {"w": array})
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda array: tsrdb.save(store, [array]), noise(2))
    assert not store.exists()


@jax.tree_util.register_pytree_node_class
class Scaled:
    def __init__(self, values, scale, label):
        self.values, self.scale, self.label = values, scale, label

    def tree_flatten(self):
        return (self.values, self.scale), self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


def test_any_registered_class_comes_back_through_its_template(store):
    state = flax.core.freeze({"a": {"b": Scaled(jnp.asarray(noise(2)), None, "static")}})
    tsrdb.save(store, state)
    assert_same(tsrdb.load(store), {"a": {"b": {0: noise(2), 1: None}}})
    assert_same_tree(tsrdb.load(store, framework="jax", like=jax.eval_shape(lambda: state)), state)


class State(train_state.TrainState):
    key: jax.Array
    name: str = flax.struct.field(pytree_node=False, default="unnamed")


def test_flax_and_optax_resume_bit_for_bit(store):
    model = nn.Dense(2, param_dtype=jnp.bfloat16)
    optimizer = optax.chain(optax.clip(1), optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.1, 0, 9)))

    def start(seed, **static):
        params = {"params": {"kernel": noise((3, 2), seed), "bias": noise(2, seed)}}
        params = jax.tree.map(lambda array: jnp.asarray(array.astype(jnp.bfloat16)), params)
        return State.create(apply_fn=model.apply, params=params, tx=optimizer, key=jax.random.key(seed), **static)

    @functools.partial(jax.jit, donate_argnums=0)
    def train(state):
        key, batch = jax.random.split(state.key)
        inputs = jax.random.normal(batch, (4, 3))
        gradients = jax.grad(lambda params: jnp.square(state.apply_fn(params, inputs)).mean())(state.params)
        return state.apply_gradients(grads=gradients, key=key)

    unbroken = jax.tree.map(jnp.copy, start(1, name="first"))
    with tsrdb.CheckpointManager(store) as manager:
        for step in range(1, 7):
            unbroken = train(unbroken)
            manager.save(step, unbroken, background=True)

    _, resumed = manager.restore(3, "jax", like=jax.eval_shape(lambda: start(2)))
    for _ in range(3):
        resumed = train(resumed)
    assert_same_tree(resumed, unbroken)
    assert "opt_state.1.inner_state.0.mu.params.kernel" in tsrdb.open(store, manager.collection(3))


def test_nnx_objects_and_their_states_come_back(store):
    def build(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Linear(2, 2, rngs=rngs)
        return model, rngs, nnx.Optimizer(model, optimizer, wrt=nnx.Param)

    optimizer = optax.adam(0.1)
    for part in (nnx.state, lambda objects: objects):
        tsrdb.save(store, part(build(1)))
        found = tsrdb.load(store, framework="jax", like=part(build(2)))
        assert_same_tree(nnx.state(found), nnx.state(part(build(1))))
