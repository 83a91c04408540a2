"""vLLM's `--load-format tsrdb`. vLLM finds this module through the wheel's entry point, and calls register()."""

import copy
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from vllm import envs
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from tsrdb import _paths, _stored_model
from tsrdb._errors import NotFoundError, UnsupportedError
from tsrdb._frameworks import Framework
from tsrdb._stored_model import ADAPTER_CONFIG, CONFIG, StoredModel

__all__ = ["Loader", "register"]

_FORMAT = "tsrdb"
_OWN_OPTIONS = ("collection", "prefix", "verify")
_SHAPES = "_tsrdb_shapes"  # An attribute of the model, since each reload makes a new loader.

Shapes = dict[str, tuple[int, ...]]


def _open(path: str, options: Mapping[str, Any]) -> StoredModel:
    return StoredModel(path, options.get("collection", "main"), options.get("prefix"), options.get("verify", True))


# ---- Configuration and tokenizer ----


def _unpack(stored: StoredModel) -> str:
    """A directory of the side files. It is named after them, since vLLM keys its compiled graphs by this path."""
    digest = hashlib.sha256()
    for name in filter(_stored_model.is_light, stored.file_names()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(stored.read(name)).digest())
    directory = os.path.join(envs.VLLM_CACHE_ROOT, _FORMAT, digest.hexdigest()[:32])
    stored.write_files(directory, _stored_model.is_light)
    return directory


def _point_at_side_files(arguments: Any) -> None:
    """Moves the store to `model_weights`, where vLLM keeps weights that lie apart from their configuration."""
    path = arguments.model
    stored = _open(path, arguments.model_loader_extra_config)
    names = stored.file_names()
    if CONFIG not in names and not arguments.hf_config_path:
        raise NotFoundError(f"{stored} has no {CONFIG}; import a model directory, or pass --hf-config-path")
    if ADAPTER_CONFIG in names and not arguments.enable_lora:
        raise UnsupportedError(
            f"{stored} has an adapter, which vLLM applies only with --enable-lora and --lora-modules"
        )
    if arguments.tokenizer in (None, path) and not (stored.has_tokenizer() or arguments.skip_tokenizer_init):
        raise NotFoundError(f"{stored} has no tokenizer; import its directory again, or pass --tokenizer")
    arguments.model = _unpack(stored) if names else arguments.hf_config_path
    arguments.model_weights = _paths.absolute(path)
    arguments.served_model_name = arguments.served_model_name or path
    if arguments.tokenizer == path:
        arguments.tokenizer = arguments.model


def _with_side_files(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.load_format.lower() == _FORMAT and not self.model_weights:
            _point_at_side_files(self)
        return method(self, *args, **kwargs)

    return wrapper


# ---- Weights ----


def _shapes_of(parts: _stored_model.Parts, has_tied_head: bool) -> Shapes:
    """Without a tied head, which a checkpoint may or may not repeat."""
    firsts = {name: headers[0] for name, headers in parts.items()}
    shapes = {name: header.shard[0] if header.shard else header.shape for name, header in firsts.items()}
    return {name: shape for name, shape in shapes.items() if not (has_tied_head and name.endswith("lm_head.weight"))}


def _refuse_if_unlike(stored: StoredModel, new: Shapes, served: Shapes) -> None:
    for name in sorted(new.keys() | served.keys()):
        if new.get(name) != served.get(name):
            found, expected = (list(shapes[name]) if name in shapes else "absent" for shapes in (new, served))
            raise ValueError(f"cannot reload {stored}: {name!r} is {found}, but was {expected} when vLLM started")


class Loader(DefaultModelLoader):  # type: ignore[misc]
    """Reads the latest generation of a collection, each time that vLLM loads or reloads its weights."""

    def __init__(self, load_config: Any) -> None:
        self._options = dict(load_config.model_loader_extra_config)
        others = copy.copy(load_config)
        others.model_loader_extra_config = {key: item for key, item in self._options.items() if key not in _OWN_OPTIONS}
        super().__init__(others)

    def download_model(self, model_config: Any) -> None:
        """A store is local already."""

    def get_all_weights(self, model_config: Any, model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
        """No generator: all is checked before it returns, since vLLM then takes the running model apart."""
        if getattr(model, "secondary_weights", None):
            raise UnsupportedError(f"a {type(model).__name__} takes weights from a second model, which a store lacks")
        stored = _open(model_config.model_weights or model_config.model, self._options)
        parts = stored.parts(keep_codes=bool(model_config.model_arch_config.quantization_config))
        configs = (model_config.hf_config, model_config.hf_text_config)
        shapes = _shapes_of(parts, any(getattr(config, "tie_word_embeddings", False) for config in configs))
        _refuse_if_unlike(stored, shapes, getattr(model, _SHAPES, shapes))
        stored.verify(parts)
        setattr(model, _SHAPES, shapes)
        return _stored_model.borrow(parts, Framework("torch", dequantize=True))


@functools.cache
def register() -> None:
    register_model_loader(_FORMAT)(Loader)
    # vLLM reads the configuration and tokenizer from the model's path before it makes a loader, and has no hook there.
    EngineArgs.create_engine_config = _with_side_files(EngineArgs.create_engine_config)
    EngineArgs.create_model_config = _with_side_files(EngineArgs.create_model_config)
