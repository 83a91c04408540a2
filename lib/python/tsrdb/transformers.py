"""Hugging Face models, built on tensors that are borrowed from a store."""

import json
import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers

from tsrdb import _metadata, _paths
from tsrdb._errors import NotFoundError
from tsrdb._files import FloatName, import_files
from tsrdb._frameworks import Framework
from tsrdb._progress import Progress
from tsrdb._snapshot import StrPath
from tsrdb._state import open_verified, rebuild

__all__ = ["import_pretrained", "load_pretrained"]

_CONFIG, _GENERATION_CONFIG = "config.json", "generation_config.json"


def _download(name: str, revision: str | None) -> Path:
    """Fetches the configuration and one copy of the weights."""
    from huggingface_hub import snapshot_download

    for weights in ("model*.safetensors*", "pytorch_model*.bin*"):
        directory = Path(
            snapshot_download(name, revision=revision, allow_patterns=[_CONFIG, _GENERATION_CONFIG, weights])
        )
        if any(directory.glob(weights)):
            break
    return directory


def import_pretrained(
    path: StrPath,
    model: StrPath,
    collection: str = "main",
    *,
    revision: str | None = None,
    cast: FloatName | None = None,
    progress: Progress = False,
) -> int:
    """Replaces a collection with a model from a directory or the Hub. Its configuration goes in the metadata."""
    path, model = _paths.local(path), _paths.local(model)
    directory = Path(model).absolute() if os.path.isdir(model) else _download(model, revision)
    names = [_CONFIG, _GENERATION_CONFIG] if (directory / _GENERATION_CONFIG).exists() else [_CONFIG]
    metadata = {name: (directory / name).read_text(encoding="utf-8") for name in names}
    return import_files(path, directory, collection, replace=True, cast=cast, metadata=metadata, progress=progress)


def _parsed(value: Any) -> dict[str, Any]:
    return dict(json.loads(value) if isinstance(value, str) else value)


def _own_class(model_class: Any, config: Any) -> Any:
    if hasattr(model_class, "from_config"):  # An Auto class, whose from_pretrained() insists on a directory.
        with torch.device("meta"):
            return type(model_class.from_config(deepcopy(config)))
    if model_class is not None:
        return model_class
    for name in config.architectures or []:
        found = getattr(transformers, name, None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    raise ValueError(f"transformers has no class for the architectures {config.architectures}; pass model_class=")


def load_pretrained(
    path: StrPath,
    collection: str = "main",
    *,
    config: Any = None,
    model_class: Any = None,
    verify: bool = True,
    **options: Any,
) -> Any:
    """Builds a model whose weights are the store's own pages, shared with every other process that does the same.

    `config` is a configuration, a directory or a Hub name; by default, what import_pretrained() stored. `model_class`
    is a model's own class or an Auto class, by default the configuration's architecture. The options go to its
    from_pretrained(); a `dtype` other than the stored one makes a copy.
    """
    snapshot = open_verified(path, collection, verify)
    metadata = _metadata.public(snapshot.metadata())
    if isinstance(config, str | os.PathLike):
        config = transformers.AutoConfig.from_pretrained(_paths.local(config))
    elif config is None:
        if _CONFIG not in metadata:
            raise NotFoundError(f"collection {collection!r} has no {_CONFIG}; pass config=, or use import_pretrained()")
        settings = _parsed(metadata[_CONFIG])
        config = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
    if _GENERATION_CONFIG in metadata and "generation_config" not in options:
        options["generation_config"] = transformers.GenerationConfig.from_dict(_parsed(metadata[_GENERATION_CONFIG]))

    # With such a configuration, transformers expects the codes and scales that it saved.
    quantizes_itself = any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config()))
    weights = rebuild(snapshot, Framework("torch", dequantize=True), keep_codes=quantizes_itself)
    if options.get("dtype") is None and options.get("torch_dtype") is None:  # The second is the older name.
        # Use the stored dtype. The configuration's would force a copy of weights that were cast on import.
        dtypes = [tensor.dtype for tensor in sorted(weights.values(), key=lambda tensor: -tensor.numel())]
        options["dtype"] = next((dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1), "auto")
    return _own_class(model_class, config).from_pretrained(None, config=config, state_dict=weights, **options)
