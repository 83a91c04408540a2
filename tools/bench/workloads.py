"""The tensors that are saved and loaded. All hold random bytes, so that nothing can be shared or compressed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

MIB = 1 << 20
GIB = 1 << 30
SMALL_BYTES = 10_000

generator = np.random.default_rng(1)


@dataclass(frozen=True)
class Scale:
    """Sizes are written at full scale everywhere; a quick run shrinks them."""

    quick: bool

    def size(self, full: int) -> int:
        return full // 128 if self.quick else full

    def count(self, full: int) -> int:
        return full // 200 if self.quick else full

    def rounds(self, full: int) -> int:
        return 2 if self.quick else full


def random_bytes(count: int) -> Array:
    return generator.integers(1 << 64, size=-(-count // 8), dtype=np.uint64).view(np.uint8)[:count]


def nbytes(tensors: Tensors) -> int:
    return sum(array.nbytes for array in tensors.values())


def llama_shapes(size: int) -> dict[str, tuple[int, ...]]:
    """291 f16 tensors in Llama 3's proportions. The width is set so that they take about `size` bytes."""
    width = size // MIB
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (1024, width),
        "self_attn.k_proj": (256, width),
        "self_attn.v_proj": (256, width),
        "self_attn.o_proj": (width, 1024),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (3584, width),
        "mlp.up_proj": (3584, width),
        "mlp.down_proj": (width, 3584),
    }
    return {
        "model.embed_tokens.weight": (49152, width),
        **{f"model.layers.{i}.{part}.weight": shape for i in range(32) for part, shape in layer.items()},
        "model.norm.weight": (width,),
        "lm_head.weight": (49152, width),
    }


def llama(size: int, pool: Array | None = None) -> Tensors:
    """With a `pool` of random bytes the tensors are different windows onto it, which spares memory for the cache."""
    tensors: Tensors = {}
    offset = 0
    for name, shape in llama_shapes(size).items():
        count = 2 * int(np.prod(shape))
        if pool is None:
            values = random_bytes(count)
        else:
            if offset + count > len(pool):
                offset = 64 * len(tensors)
            values = pool[offset : offset + count]
            offset += count
        tensors[name] = values.view(np.float16).reshape(shape)
    return tensors


def change_one_percent(model: Tensors) -> int:
    """Gives five of a Llama's query projections, 0.98% of its bytes, new values. Returns their size."""
    arrays = [model[f"model.layers.{layer}.self_attn.q_proj.weight"] for layer in range(0, 30, 6)]
    for array in arrays:
        array.reshape(-1).view(np.uint8)[:] = random_bytes(array.nbytes)
    return sum(array.nbytes for array in arrays)


def tiny_name(index: int) -> str:
    return f"t.{index:07}"


def vectors(count: int, each: int) -> Tensors:
    """`count` f32 vectors of `each` bytes."""
    rows = random_bytes(count * each).view(np.float32).reshape(count, -1)
    return {tiny_name(index): row for index, row in enumerate(rows)}


def tiny(count: int) -> Tensors:
    return vectors(count, 16)
