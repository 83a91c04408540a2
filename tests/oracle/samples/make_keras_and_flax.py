"""Writes the Keras and Flax samples beside this script. It needs keras, flax and h5py, which the tests do not.

The tests import it, for the values that the samples were made from.
"""

import os
from pathlib import Path

import ml_dtypes
import numpy as np

HERE = Path(__file__).parent

KERAS_SHAPES = {
    "layers/dense/vars/0": (3, 8),
    "layers/dense/vars/1": (8,),
    "layers/dense_1/vars/0": (8, 5),
    "layers/dense_1/vars/1": (5,),
}
FLAX_DTYPES = [
    *("bool", "int2", "uint2", "int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"),
    *("uint64", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"),
    *("float8_e5m2fnuz", "float8_e8m0fnu", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
]


def ramp(dtype, *shape):
    return (np.arange(np.prod(shape, dtype=int)) - 7).reshape(shape).astype(getattr(ml_dtypes, dtype, dtype))


def flax_arrays():
    arrays = {dtype: ramp(dtype, 3, 7) for dtype in FLAX_DTYPES if dtype != "float8_e8m0fnu"}
    return arrays | {"float8_e8m0fnu": (2.0 ** ramp("float32", 3, 7)).astype(ml_dtypes.float8_e8m0fnu)}


def flax_state():
    """Every width of MessagePack's integers, strings and containers that fits a small file."""
    edges = [2**bits for bits in (5, 7, 8, 15, 16, 31, 32, 63)]
    return {
        "params": {"Dense_0": {"kernel": ramp("bfloat16", 2, 3).T, "bias": ramp("float32", 2)}, "empty": {}},
        "count": np.array(7, "int32"),
        "none": ramp("float32", 0, 3),
        "layers": [ramp("int8", 300), {3: ramp("float16", 1), -4: ramp("uint8", 2)}],
        "scalars": [np.float32(0.1), np.int64(-5), np.bool_(True), np.complex64(1 - 2j), ml_dtypes.bfloat16(1.5)],
        "integers": [0, 2**64 - 1, *(number for edge in edges for number in (edge - 1, edge, -edge, 1 - edge))],
        "plain": [None, True, False, 1e-3, float("inf"), 1 + 2j, "", "größe", "x" * 40, "y" * 300, b"", b"\xff" * 300],
        "wide": {f"key {number}": number for number in range(20)},
    }


def make_flax():
    import flax.linen as nn
    import jax
    import optax
    from flax import serialization
    from flax.training.train_state import TrainState

    (HERE / "flax-state.msgpack").write_bytes(serialization.msgpack_serialize(flax_state(), in_place=True))
    (HERE / "flax-arrays.msgpack").write_bytes(serialization.to_bytes(flax_arrays()))

    model = nn.Dense(2, kernel_init=nn.initializers.ones)
    params = model.init(jax.random.key(0), np.ones((1, 3)))["params"]
    training = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adam(0.1))
    (HERE / "flax-training.msgpack").write_bytes(serialization.to_bytes(training))

    serialization.MAX_CHUNK_SIZE = 17  # In place of 1 GiB. It is odd, so narrow values end inside a byte.
    (HERE / "flax-chunked.msgpack").write_bytes(serialization.to_bytes(flax_arrays()))


def make_keras():
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    class Labelled(keras.layers.Dense):
        def save_assets(self, directory):
            Path(directory, "labels.txt").write_text("cat\ndog\n")

    def model(dtype, last=keras.layers.Dense):
        inputs = keras.Input((3,))
        built = keras.Model(inputs, last(5, dtype=dtype)(keras.layers.Dense(8, dtype=dtype)(inputs)))
        built.set_weights([ramp(dtype, *shape) for shape in KERAS_SHAPES.values()])
        return built

    model("bfloat16").save_weights(HERE / "keras-bf16.weights.h5")
    model("bfloat16").save(HERE / "keras-bf16.keras")
    model("float32", Labelled).save(HERE / "keras-assets.keras")
    (HERE / "keras-shards").mkdir(exist_ok=True)
    model("float32").save_weights(HERE / "keras-shards" / "model.weights.json", max_shard_size=170 / 2**30)


if __name__ == "__main__":
    make_keras()
    make_flax()
