"""How a caller says where tensors should live."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import jax
    import torch

Device: TypeAlias = "torch.device | jax.Device | str | int | None"
