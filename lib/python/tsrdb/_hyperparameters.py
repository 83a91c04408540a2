"""The hyperparameters in a Lightning checkpoint, which are whatever a constructor was given."""

import sys
import warnings
from collections.abc import Container, Mapping
from typing import Any

from tsrdb._encoder import Encoder

# Those of the module and of the data module, each with the key under which Lightning puts OmegaConf's class.
_TYPE_KEYS = {"hyper_parameters": "hparams_type", "datamodule_hyper_parameters": "datamodule_hparams_type"}
_UNSAVED = "tsrdb_unsaved_hyper_parameters"
_CONFIG = "tsrdb.omegaconf"  # The one key of a dict that stands for a container of OmegaConf's.


def _plain(value: Any) -> Any:
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is None or not omegaconf.OmegaConf.is_config(value):
        return value
    try:  # An interpolation may refer to a parent, which is not saved.
        return {_CONFIG: omegaconf.OmegaConf.to_container(value, resolve=True)}
    except omegaconf.errors.InterpolationResolutionError:
        return {_CONFIG: omegaconf.OmegaConf.to_container(value, resolve=False)}


def _is_config(value: Any) -> bool:
    return type(value) is dict and value.keys() == {_CONFIG}


def _revived(value: Any) -> Any:
    if not _is_config(value):
        return value
    from omegaconf import OmegaConf

    return OmegaConf.create(value[_CONFIG], flags={"allow_objects": True})


def _can_save(value: Any) -> bool:
    try:
        Encoder().encode(value)
    except (TypeError, ValueError):
        return False
    return True


def for_saving(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Resuming does not need them, so a function or a module among them must not end the run. Its name is kept."""
    stored = dict(checkpoint)
    for key, type_key in _TYPE_KEYS.items():
        values = _plain(checkpoint.get(key))
        if _is_config(values) and _can_save(values):
            stored[key] = values
            stored.pop(type_key, None)
        elif type(checkpoint.get(key)) is dict:
            stored[key] = {name: plain for name, value in values.items() if _can_save(plain := _plain(value))}
            if unsaved := [name for name in values if name not in stored[key]]:
                stored[_UNSAVED] = {**stored.get(_UNSAVED, {}), key: unsaved}
                warnings.warn(
                    f"the hyperparameters {unsaved} are not plain values, so load_from_checkpoint() must be given "
                    "them; save_hyperparameters(ignore=...) silences this",
                    stacklevel=2,
                )
    return stored


def revive(checkpoint: dict[str, Any]) -> None:
    for key, type_key in _TYPE_KEYS.items():
        values = checkpoint.get(key)
        if _is_config(values):
            checkpoint[key] = _revived(values)
            checkpoint[type_key] = type(checkpoint[key])
        elif type(values) is dict:
            checkpoint[key] = {name: _revived(value) for name, value in values.items()}


def require_unsaved(checkpoint: Mapping[str, Any], cls: Any, given: Container[str]) -> None:
    """Or else the constructor would use its defaults in silence."""
    unsaved = checkpoint.get(_UNSAVED, {}).get(cls.CHECKPOINT_HYPER_PARAMS_KEY, [])
    if missing := [name for name in unsaved if name not in given]:
        raise TypeError(f"the hyperparameters {missing} were not plain values, so give them as keyword arguments")
