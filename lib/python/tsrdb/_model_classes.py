"""Having transformers choose a model's configuration and class, from a directory that has no weights."""

import re
from copy import deepcopy
from typing import Any

import torch
import transformers


def dtype_keyword() -> str:
    """What from_pretrained() and a configuration call the dtype."""
    release = tuple(map(int, transformers.__version__.split(".")[:2]))
    return "dtype" if release >= (4, 56) else "torch_dtype"


def _is_auto(model_class: Any) -> bool:
    return hasattr(model_class, "from_config") and not issubclass(model_class, torch.nn.Module)


def read_config(source: str, model_class: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As model_class.from_pretrained() would read it. Gives the options too, less those that override a setting."""
    # from_pretrained() needs these itself, though the configuration has settings of their names.
    own = {"dtype", "torch_dtype", "quantization_config", "attn_implementation", "experts_implementation"}
    own |= {"generation_config", "device_map", "trust_remote_code"}
    overrides = {key: value for key, value in options.items() if key not in own}
    reader = getattr(model_class, "config_class", None)
    if reader is None:
        reader, overrides["trust_remote_code"] = transformers.AutoConfig, options["trust_remote_code"]
    config, unused = reader.from_pretrained(source, return_unused_kwargs=True, **overrides)
    return config, {key: value for key, value in options.items() if key in own or key in unused}


def _class_for(config: Any) -> Any:
    """The class of the configuration's architecture, or else the Auto class of its task."""
    for name in config.architectures or []:
        for auto, reference in getattr(config, "auto_map", {}).items():
            if auto.startswith("AutoModel") and reference.endswith(f".{name}") and hasattr(transformers, auto):
                return getattr(transformers, auto)
        named: Any = getattr(transformers, name, None)
        if transformers.PreTrainedModel not in getattr(named, "__mro__", ()):
            named = None
        if named and named.config_class is type(config):
            return named
        # AutoConfig has overruled the architecture, as it does for a Mistral with layer_types.
        task = re.search(r"For[A-Z]\w+$|(?<=Model)$", name)
        if found := task and getattr(transformers, f"AutoModel{task[0]}", None) or named:
            return found
    raise ValueError(f"transformers has no class for the architectures {config.architectures}; pass model_class=")


def resolve_class(model_class: Any, config: Any, trust_remote_code: bool) -> tuple[Any, Any]:
    """A model's own class, since an Auto class takes weights only from files, and the configuration for that class."""
    model_class = model_class or _class_for(config)
    if not _is_auto(model_class):
        return model_class, config
    with torch.device("meta"):
        skeleton = model_class.from_config(deepcopy(config), trust_remote_code=trust_remote_code)
    text = config.get_text_config()
    if text is config or type(skeleton.config) is not type(text):
        return type(skeleton), config
    text = deepcopy(text)  # The language model alone, out of a multimodal one.
    if getattr(config, "quantization_config", None):
        text.quantization_config = config.quantization_config
    return type(skeleton), text
