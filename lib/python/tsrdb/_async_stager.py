"""What makes async_save() safe on older releases of torch. Importing this module imports torch."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map


def _copy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return deepcopy(value)
    return value.detach().clone() if value.device.type == "cpu" else value.detach().cpu()


class Stager:
    """Makes a storage writer an AsyncStager where torch's own staging cannot be relied on.

    Releases 2.4 to 2.6 only move the state to the CPU. A tensor that is there already would be saved with whatever
    training does to it next.
    """

    if not TYPE_CHECKING and torch.__version__ < "2.9":
        _synchronize_after_execute = should_synchronize_after_execute = False

        def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
            return tree_map(_copy, state_dict)

        def synchronize_staging(self) -> None:
            pass
